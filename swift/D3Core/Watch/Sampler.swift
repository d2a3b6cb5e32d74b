import Synchronization

/// Takes in frames on the camera's thread. A frame is resized only if the model may see it.
final class Sampler: Sendable {
    /// Frames that would take more than this while they wait are resized at once instead.
    static let mostWaitingBytes = 64 << 20

    /// The bytes of the frames that are still at their full size.
    let waiting = ByteCount()
    private let model: any DecisionMaker
    private let crops: Set<Box>
    private let windowLength: Int
    private let options: Watch.Options
    private let motion: Mutex<Motion>

    private struct Motion {
        var gates: [(crop: Box, gate: MotionGate)]
        var last: [Box: Double] = [:]
        var newest: RGBImage?
    }

    init(_ model: any DecisionMaker, crops: Set<Box>, windowLength: Int, options: Watch.Options)
        throws
    {
        let masks = try options.masks.map { try Box($0, as: "each mask") }
        let gated = options.skipStill == nil ? [] : crops
        motion = Mutex(Motion(gates: gated.map { ($0, MotionGate(crop: $0, masks: masks)) }))
        (self.model, self.crops) = (model, crops)
        (self.windowLength, self.options) = (windowLength, options)
    }

    /// Keeps a frame. The `expected` crops are made here and now, while the model does other work.
    func take(_ image: RGBImage, at time: Double, expecting expected: Set<Box>) throws -> Frame {
        var sizes: [Box: PixelSize] = [:]
        for crop in crops {
            let (columns, rows) = crop.pixels(in: image.size)
            try RGBImage.checkSize(width: columns.count, height: rows.count)
            sizes[crop] = try model.frameSize(
                for: PixelSize(height: rows.count, width: columns.count), count: windowLength,
                maxPixels: options.maxPixels)
        }
        let frame = Frame(image, sizes: sizes, lastMotion: judge(image, at: time), in: waiting)
        let moving = expected.filter { time - (frame.lastMotion[$0] ?? time) < options.reach }
        for crop in waiting.bytes > Self.mostWaitingBytes ? crops : moving {
            _ = try frame.fitted(to: crop)
        }
        return frame
    }

    func gateView() -> RGBImage? {
        let motion = motion.withLock { $0 }
        return motion.newest.map { MotionGate.view(of: $0, by: motion.gates.map(\.gate)) }
    }

    /// Shows the frame to the gates, and says when each last saw motion.
    private func judge(_ image: RGBImage, at time: Double) -> [Box: Double] {
        motion.withLock { motion in
            for index in motion.gates.indices {
                motion.newest = image
                if motion.gates[index].gate.moved(in: image, at: time) {
                    motion.last[motion.gates[index].crop] = time
                }
            }
            return motion.last
        }
    }
}

/// A sampled frame. It lets go of its full-size pixels once every crop has been made.
final class Frame: Sendable {
    /// The size at which the model sees each crop.
    let sizes: [Box: PixelSize]
    /// When each crop last moved, up to this frame. It is empty without a gate.
    let lastMotion: [Box: Double]
    private let waiting: ByteCount
    private let pixels: Mutex<(whole: RGBImage?, fitted: [Box: RGBImage])>

    init(
        _ image: RGBImage, sizes: [Box: PixelSize], lastMotion: [Box: Double], in waiting: ByteCount
    ) {
        (self.sizes, self.lastMotion, self.waiting) = (sizes, lastMotion, waiting)
        pixels = Mutex((image, [:]))
        waiting.add(image.rgb.count)
    }

    deinit {
        waiting.add(-pixels.withLock { $0.whole?.rgb.count ?? 0 })
    }

    /// Cropped and resized, so that the model has nothing left to resize.
    func fitted(to crop: Box) throws -> RGBImage {
        try pixels.withLock { pixels in
            if let known = pixels.fitted[crop] { return known }
            guard let whole = pixels.whole, let size = sizes[crop] else {
                preconditionFailure("a frame is fitted only to the crops that it was made for")
            }
            let fitted = try whole.cropped(to: crop).resized(to: size)
            pixels.fitted[crop] = fitted
            if pixels.fitted.count == sizes.count {
                pixels.whole = nil
                waiting.add(-whole.rgb.count)
            }
            return fitted
        }
    }
}

final class ByteCount: Sendable {
    private let count = Atomic(0)

    var bytes: Int { count.load(ordering: .relaxed) }

    func add(_ bytes: Int) {
        count.add(bytes, ordering: .relaxed)
    }
}

extension RGBImage {
    func cropped(to crop: Box) throws -> RGBImage {
        let (columns, rows) = crop.pixels(in: size)
        guard columns.count < width || rows.count < height else { return self }
        let start = (rows.lowerBound * width + columns.lowerBound) * 3
        return try rgb[start...].withUnsafeBytes {
            try RGBImage(
                copying: $0, width: columns.count, height: rows.count, bytesPerRow: width * 3,
                layout: .rgb)
        }
    }
}
