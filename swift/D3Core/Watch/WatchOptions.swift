extension Watch {
    /// A part of the upright frame, as fractions of its width and its height from the top left.
    /// `(x: 0.5...1, y: 0...1)` is the right half.
    public typealias Region = (x: ClosedRange<Double>, y: ClosedRange<Double>)

    /// Which frames the model sees. With the defaults, each look encodes one new pair of frames.
    public struct Options: Sendable {
        /// The seconds that each look covers.
        public var window = 2.0
        /// The seconds from one look to the next.
        public var step = 1.0
        /// Frames taken each second.
        public var rate = 2.0
        /// The most pixels of each frame.
        public var maxPixels = 100_352
        /// The part of the frame to watch: a ``Region``.
        public var crop: (x: ClosedRange<Double>, y: ClosedRange<Double>) = (0...1, 0...1)
        /// The seconds without a frame after which the source is offline, or `nil` for never.
        public var timeout: Double? = 4
        /// Skips a rule's looks while nothing moves in its crop, but for no more than these seconds.
        public var skipStill: Double?
        /// Where motion does not count for ``skipStill``, such as a clock or a road.
        public var masks: [Region] = []

        public init() {}
    }
}

extension Watch.Options {
    func check() throws {
        try Grid.check(maxPixels: maxPixels)
        _ = try Box(crop, as: "crop")
        try checkSeconds(timeout, as: "timeout")
        try checkSeconds(skipStill, as: "skipStill")
        try require(
            masks.isEmpty || skipStill != nil,
            "masks hide motion from the gate alone, so they need skipStill")
    }

    /// How long before a window's time a frame may be, and be in it. Half a slot covers jitter.
    var reach: Double { window - 0.5 / rate }
}

/// A valid ``Watch/Region``.
struct Box: Hashable, Sendable {
    let x: ClosedRange<Double>
    let y: ClosedRange<Double>

    init(_ region: Watch.Region, as name: String) throws {
        for side in [region.x, region.y] {
            try require(
                0 <= side.lowerBound && side.lowerBound < side.upperBound && side.upperBound <= 1,
                "\(name) must be ranges of fractions within 0...1, not \(side)")
        }
        (x, y) = region
    }

    /// Every pixel that the fractions touch.
    func pixels(in size: PixelSize) -> (columns: Range<Int>, rows: Range<Int>) {
        func pixels(_ fractions: ClosedRange<Double>, of side: Int) -> Range<Int> {
            // Rounding first keeps 0.7 of 10 from reaching 8.
            func edge(_ fraction: Double) -> Double {
                (fraction * Double(side) * 1e6).rounded() / 1e6
            }
            return Int(edge(fractions.lowerBound))..<Int(edge(fractions.upperBound).rounded(.up))
        }
        return (pixels(x, of: size.width), pixels(y, of: size.height))
    }
}

func checkSeconds(_ seconds: Double?, as name: String) throws {
    guard let seconds else { return }
    try require(
        seconds > 0 && seconds <= 86_400,
        "\(name) must be above 0 s and up to a day, not \(seconds)")
}

func require(_ condition: Bool, _ message: @autoclosure () -> String) throws {
    if !condition { throw D3Error(.request, message()) }
}
