extension Watch {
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
        /// The part of the upright frame to watch, as fractions of its width and its height from
        /// the top left. `(x: 0.5...1, y: 0...1)` is the right half.
        public var crop: (x: ClosedRange<Double>, y: ClosedRange<Double>) = (0...1, 0...1)
        /// The seconds without a frame after which the source is offline, or `nil` for never.
        public var timeout: Double? = 4

        public init() {}
    }

    /// What a watch reports. Times are those that the frames were pushed with.
    public enum Event: Sendable, Equatable {
        /// The model answered about one window. Any starts and ends that it brings follow.
        case look(Look)
        /// A rule started.
        case start(rule: String, time: Double, probability: Double)
        /// A rule ended.
        case end(rule: String, time: Double, probability: Double)
        /// Frames have stopped coming. That ends no rule, since nothing was seen to end.
        case offline
        /// Frames are coming again.
        case online
    }

    /// The model's answers about one window.
    public struct Look: Sendable, Equatable {
        /// The time of the window's newest frame.
        public let time: Double
        /// The window's frames, cropped and resized as the model saw them.
        public let frames: [RGBImage]
        /// The answer to each rule's question.
        public let answers: Keyed<Answer>
        /// The probability that each rule follows.
        public let probabilities: Keyed<Double>
        /// How many looks were passed over since the last one.
        public let skipped: Int
    }
}

extension Watch.Options {
    func check() throws {
        try Grid.check(maxPixels: maxPixels)
        for side in [crop.x, crop.y]
        where !(0 <= side.lowerBound && side.lowerBound < side.upperBound && side.upperBound <= 1) {
            throw D3Error(.request, "crop must be ranges of fractions within 0...1, not \(side)")
        }
        if let timeout, !(timeout > 0 && timeout <= 86_400) {
            throw D3Error(.request, "timeout must be above 0 s and up to a day, not \(timeout)")
        }
    }
}

extension RGBImage {
    /// Every pixel that the fractions touch.
    func cropped(to crop: (x: ClosedRange<Double>, y: ClosedRange<Double>)) throws -> RGBImage {
        func pixels(_ fractions: ClosedRange<Double>, of side: Int) -> Range<Int> {
            // Rounding first keeps 0.7 of 10 from reaching 8.
            func edge(_ fraction: Double) -> Double {
                (fraction * Double(side) * 1e6).rounded() / 1e6
            }
            return Int(edge(fractions.lowerBound))..<Int(edge(fractions.upperBound).rounded(.up))
        }
        let (columns, rows) = (pixels(crop.x, of: width), pixels(crop.y, of: height))
        guard columns.count < width || rows.count < height else { return self }
        let start = (rows.lowerBound * width + columns.lowerBound) * 3
        return try rgb[start...].withUnsafeBytes {
            try RGBImage(
                copying: $0, width: columns.count, height: rows.count, bytesPerRow: width * 3,
                layout: .rgb)
        }
    }
}
