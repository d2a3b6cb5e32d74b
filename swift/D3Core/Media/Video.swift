/// A video as frames of one size. The model sees at most 32 of them, evenly spread.
public struct Video: Sendable {
    public var frames: [RGBImage]
    /// Each frame's time in seconds. Without them, frames are half a second apart.
    public var timestamps: [Double]?

    public init(frames: [RGBImage], timestamps: [Double]? = nil) {
        self.frames = frames
        self.timestamps = timestamps
    }
}

/// Which frames of a video the model sees, and the times they are labelled with.
struct FrameChoice {
    static let maxFrames = 32
    static let usualRate = 2.0

    let indices: [Int]
    let times: [Double]

    init(total: Int, timestamps: [Double]?) throws {
        guard total > 0 else { throw D3Error(.media, "the video has no frames") }
        let times = timestamps ?? (0..<total).map { Double($0) / Self.usualRate }
        guard times.count == total else {
            throw D3Error(.media, "there are \(total) frames but \(times.count) timestamps")
        }
        guard times.allSatisfy((0..<1e12).contains), zip(times, times.dropFirst()).allSatisfy(<=)
        else { throw D3Error(.media, "timestamps must be seconds, from 0 up, and in order") }

        let count = min(total, Self.maxFrames)
        let steady = evenlySpaced(from: times[0], to: times[total - 1], count: total)
        if zip(times, steady).allSatisfy({ abs($0 - $1) <= 1e-6 }) {
            let places = evenlySpaced(from: 0, to: Double(total - 1), count: count)
            indices = places.map { Int($0.rounded(.toNearestOrEven)) }
        } else {
            indices = Self.nearestToEvenMoments(times, count: count)
        }
        self.times = indices.map { times[$0] }
    }

    private static func nearestToEvenMoments(_ times: [Double], count: Int) -> [Int] {
        var indices: [Int] = []
        for moment in evenlySpaced(from: times[0], to: times[times.count - 1], count: count) {
            // Each moment takes a new frame, and leaves one for every moment after it.
            let first = (indices.last ?? -1) + 1
            let candidates = first...(times.count - count + indices.count)
            let nearest = candidates.min { abs(times[$0] - moment) < abs(times[$1] - moment) }
            indices.append(nearest ?? first)
        }
        return indices
    }
}

/// NumPy's `linspace`, to the last bit.
func evenlySpaced(from first: Double, to last: Double, count: Int) -> [Double] {
    guard count > 1 else { return [first] }
    let step = (last - first) / Double(count - 1)
    return (0..<count - 1).map { Double($0) * step + first } + [last]
}

extension Array {
    /// Neighbours two by two. An odd one out is paired with itself.
    var inPairs: [(first: Element, second: Element)] {
        stride(from: 0, to: count, by: 2).map { (self[$0], self[Swift.min($0 + 1, count - 1)]) }
    }
}
