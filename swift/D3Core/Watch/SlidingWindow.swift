/// Times this close count as equal. Containers round to a millisecond, and 0.1 + 0.2 is not 0.3.
let timeTolerance = 0.001

/// The frames of one look. `time` is the newest one's, and `skipped` counts the windows overtaken.
struct FrameWindow<Frame: Sendable> {
    let time: Double
    let frames: [Frame]
    var skipped: Int
}

/// Samples frames into slots, `rate` a second from the first frame, and cuts windows from them. It
/// is told the time, and never reads a clock.
///
/// Windows start a whole number of steps after slot 0, whichever are skipped. Their frames
/// therefore pair up the same way every time, and the model finds the older pairs in its cache.
struct SlidingWindow<Frame: Sendable>: Sendable {
    /// How many frames a window has.
    let length: Int
    private let stride: Int
    private let rate: Double
    private var frames: [Frame] = []
    private var origin = 0.0
    private var filled = 0

    init(seconds: Double, step: Double, rate: Double) throws {
        for (name, value) in [("window", seconds), ("step", step), ("rate", rate)]
        where !(value > 0 && value.isFinite) {
            throw D3Error(.request, "\(name) must be a number above 0, not \(value)")
        }
        func wholeFrames(_ name: String, _ seconds: Double, atMost most: Int) throws -> Int {
            let frames = (seconds * rate).rounded()
            guard (1...Double(most)).contains(frames), abs(seconds * rate - frames) <= 0.01 else {
                throw D3Error(
                    .request,
                    "\(name) must be a whole number of frames from 1 to \(most), but \(seconds) s "
                        + "at \(rate) a second is \(seconds * rate)")
            }
            return Int(frames)
        }
        length = try wholeFrames("window", seconds, atMost: FrameChoice.maxFrames)
        stride = try wholeFrames("step", step, atMost: 1_000_000_000)
        self.rate = rate
    }

    /// Whether `add` would keep a frame of this time. Others need not even be converted.
    func wants(_ time: Double) -> Bool { slots(by: time) > filled }

    /// Puts the frame in every slot that has come due, and gives the newest window it completes.
    mutating func add(_ frame: Frame, at time: Double) -> FrameWindow<Frame>? {
        let (before, after) = (filled, slots(by: time))
        guard after > before else { return nil }
        if before == 0 { origin = time }
        defer { fill(upTo: after, with: frame) }
        let completed = windows(in: after) - windows(in: before)
        guard completed > 0 else { return nil }
        fill(upTo: after - (after - length) % stride, with: frame)
        return FrameWindow(time: time, frames: frames, skipped: completed - 1)
    }

    /// Starts again: the next frame takes slot 0.
    mutating func clear() {
        frames = []
        filled = 0
    }

    private func slots(by time: Double) -> Int {
        guard filled > 0 else { return 1 }
        let elapsed = ((time - origin + timeTolerance) * rate).rounded(.down)
        return elapsed >= 0 ? Int(min(elapsed, 0x1p52)) + 1 : 0
    }

    private func windows(in slots: Int) -> Int {
        slots < length ? 0 : (slots - length) / stride + 1
    }

    private mutating func fill(upTo slots: Int, with frame: Frame) {
        frames = (frames + repeatElement(frame, count: min(slots - filled, length))).suffix(length)
        filled = slots
    }
}
