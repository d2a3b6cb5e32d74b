/// A video file's track, which can be decoded from its start any number of times.
package struct VideoFile {
    /// Calls its argument with each frame's time, in order, and a way to get the upright frame.
    package typealias Decode = ((_ stamp: Double, _ frame: () throws -> RGBImage) throws -> Void)
        throws -> Void

    private let rate: Double
    private let end: Double?
    private let aspect: Double?

    /// The header's frames a second, its length in seconds, and the upright width over the height
    /// that a player shows. Any of them may be missing, as 0 or NaN.
    package init(rate: Double, seconds: Double, aspect: Double) {
        self.rate = (0.001...10_000).contains(rate) ? rate : 30
        end = (0.001...1e9).contains(seconds) ? seconds : nil
        self.aspect = (0.001...1_000).contains(aspect) ? aspect : nil
    }

    /// Keeps only the chosen frames, each at the size that the model sees. They are foretold from
    /// the header, and a second pass mends a wrong forecast.
    package func sample(maxPixels: Int?, decode: Decode) throws -> Video {
        try Grid.check(maxPixels: maxPixels)
        var frames: [Int: RGBImage] = [:]
        func read(_ choice: FrameChoice) throws -> [Double] {
            var stamps: [Double] = []
            try decode { stamp, frame in
                try Task.checkCancellation()
                if frames[stamps.count] == nil, choice.indices.contains(stamps.count) {
                    frames[stamps.count] = try fitted(frame(), choice.indices.count, maxPixels)
                }
                stamps.append(stamp)
            }
            return stamps
        }
        let forecast = FrameChoice(steady: max(1, Int(((end ?? 0) * rate).rounded())), rate: rate)
        let stamps = try read(forecast)
        guard !stamps.isEmpty else { throw D3Error(.media, "the video has no frames") }
        let choice = FrameChoice(stamps: stamps, rate: rate, end: end)
        // A tiny frame's size depends on how many there are.
        let isSameSize = choice.indices.count == forecast.indices.count
        frames = frames.filter { isSameSize && choice.indices.contains($0.key) }
        if Set(choice.indices).count > frames.count { _ = try read(choice) }
        let chosen = choice.indices.compactMap { frames[$0] }
        guard chosen.count == choice.indices.count else {
            throw D3Error(.media, "the video changed while it was read")
        }
        return Video(frames: chosen, timestamps: choice.times)
    }

    private func fitted(_ frame: RGBImage, _ count: Int, _ maxPixels: Int?) throws -> RGBImage {
        var size = frame.size
        if let aspect, abs(aspect * Double(size.height) / Double(size.width) - 1) > 0.02 {
            let width = Int((aspect * Double(size.height)).rounded())
            size = PixelSize(height: size.height, width: width)
        }
        return frame.resized(to: try Grid(frame: size, count: count, maxPixels: maxPixels).size)
    }
}

// Python's choice among a file's frames, which tests/golden/sampling.json holds both hosts to.
extension FrameChoice {
    /// Labels are printed to a tenth of a second, so less drift than this is a constant rate.
    private static let jitter = 0.05

    /// `end` is when the last frame leaves the screen, if the file says.
    init(stamps: [Double], rate: Double, end: Double?) {
        // A stamp that is missing or goes back is put one frame after the last.
        var shown = [0.0]
        for stamp in stamps.dropFirst() {
            let (time, last) = (stamp - stamps[0], shown[shown.count - 1])
            shown.append(time > last && time < 1e9 ? time : last + 1 / rate)
        }
        if shown.indices.allSatisfy({ abs(shown[$0] - Double($0) / rate) <= Self.jitter }) {
            self.init(steady: shown.count, rate: rate)
        } else {
            self.init(onScreen: shown, end: end)
        }
    }

    /// The frame that a player shows at each of some evenly spaced moments.
    private init(onScreen shown: [Double], end: Double?) {
        let interval = 1 / Self.usualRate
        var last = shown[shown.count - 1]
        var seconds = last + min(last - shown[shown.count - 2], interval)
        if let end, end - last > interval { (seconds, last) = (end, end - interval) }  // It is held.
        let count = Self.count(in: (seconds * 1_000).rounded(.toNearestOrEven) / 1_000)
        times = evenlySpaced(from: 0, to: last, count: count)
        indices = times.map { moment in shown.lastIndex { $0 <= moment + timeTolerance } ?? 0 }
    }

    /// Upstream's choice: evenly spaced indices.
    init(steady total: Int, rate: Double) {
        let count = min(Self.count(in: Double(total) / rate), total)
        indices = evenlySpaced(from: 0, to: Double(total - 1), count: count)
            .map { Int($0.rounded(.toNearestOrEven)) }
        times = indices.map { Double($0) / rate }
    }

    private static func count(in seconds: Double) -> Int {
        min(max(Int(seconds * usualRate), 4), maxFrames)
    }
}

extension RGBImage.Orientation {
    /// The nearest to a track's matrix, which takes (x, y) to (a x + c y, b x + d y).
    package init(a: Double, b: Double, c: Double, d: Double) {
        let wanted = abs(b) > abs(a) ? (true, b < 0, c < 0) : (false, a < 0, d < 0)
        self = Self.allCases.first { $0.moves == wanted } ?? .up
    }
}
