/// All that a prompt needs of a media item. It is known before any pixel is touched.
package struct MediaShape: Sendable {
    let grid: Grid
    /// A video's chosen frames.
    let choice: FrameChoice?

    /// The shapes of a request's images, then of its videos. Any that would have more than
    /// `maxPatches` under the caller's `maxPixels` is scaled down further.
    package static func all(
        images: [PixelSize], videos: [(frames: [PixelSize], timestamps: [Double]?)],
        maxPixels: Int?, maxPatches: Int = .max
    ) throws -> [MediaShape] {
        try Grid.check(maxPixels: maxPixels)
        func fitted(_ shape: (_ maxPixels: Int?) throws -> MediaShape) rethrows -> MediaShape {
            let wanted = try shape(maxPixels)
            if wanted.grid.patches <= maxPatches { return wanted }
            return try shape(maxPatches * Grid.patchSide * Grid.patchSide)
        }
        let stills = try images.enumerated().map { index, size in
            try naming("images[\(index)]") { try fitted { try Self(image: size, maxPixels: $0) } }
        }
        let clips = try videos.enumerated().map { index, video in
            try naming("videos[\(index)]") {
                try fitted {
                    try Self(frames: video.frames, timestamps: video.timestamps, maxPixels: $0)
                }
            }
        }
        return stills + clips
    }

    private init(image size: PixelSize, maxPixels: Int?) throws {
        grid = try Grid(image: size, maxPixels: maxPixels)
        choice = nil
    }

    private init(frames sizes: [PixelSize], timestamps: [Double]?, maxPixels: Int?) throws {
        let choice = try FrameChoice(total: sizes.count, timestamps: timestamps)
        if let index = choice.indices.first(where: { sizes[$0] != sizes[0] }) {
            throw D3Error(
                .media,
                "frame \(index) is \(sizes[index]) but frame 0 is \(sizes[0]); "
                    + "all frames must have one size")
        }
        grid = try Grid(frame: sizes[0], count: choice.indices.count, maxPixels: maxPixels)
        self.choice = choice
    }

    /// The time of each of a video's frame pairs.
    var pairTimes: [Double]? { choice?.times.inPairs.map { ($0 + $1) / 2 } }

    /// Resizes and pairs the frames that this is the shape of; an image is one frame.
    func pairs(from frames: [RGBImage]) -> [FramePair] {
        let resized = (choice?.indices ?? [0]).map { frames[$0].resized(to: grid.size) }
        return resized.inPairs.map(FramePair.init)
    }
}

extension [MediaShape] {
    func check(within limits: Limits) throws {
        let images = count { $0.choice == nil }
        try Limits.check(images, "images", atMost: limits.pictures, name: "pictures")
        let tokens = reduce(0) { $0 + ($1.pairTimes?.count ?? 0) * $1.grid.tokens }
        try Limits.check(tokens, "video tokens", atMost: limits.videoTokens, name: "videoTokens")
    }
}

/// Two frames, already resized to a grid. An image is used twice.
///
/// Attention in the vision tower never leaves a pair, so a pair is the unit of caching.
package struct FramePair: Equatable, Sendable {
    static let patchValues = 3 * 2 * Grid.patchSide * Grid.patchSide
    private static let levels = (0...255).map { (Float($0) - 127.5) / 127.5 }

    let first: RGBImage
    let second: RGBImage

    var grid: Grid {
        Grid(rows: first.height / Grid.tokenSide, columns: first.width / Grid.tokenSide)
    }

    /// Writes `[patches, 1536]` values from -1 to 1, each patch by channel, frame, row and column.
    func writePatches(to patches: UnsafeMutablePointer<Float>) {
        cut(first.rgb, Self.levels, into: patches)
        cut(second.rgb, Self.levels, into: patches + Grid.patchSide * Grid.patchSide)
    }

    private func cut(
        _ frame: UnsafePointer<UInt8>, _ levels: UnsafePointer<Float>,
        into patches: UnsafeMutablePointer<Float>
    ) {
        let (side, channel) = (Grid.patchSide, Self.patchValues / 3)
        grid.forEachPatch { index, row, column in
            var target = patches + index * Self.patchValues
            for y in row * side..<(row + 1) * side {
                var pixel = frame + (y * first.width + column * side) * 3
                let end = target + side
                while target != end {
                    target[0] = levels[Int(pixel[0])]
                    target[channel] = levels[Int(pixel[1])]
                    target[2 * channel] = levels[Int(pixel[2])]
                    target += 1
                    pixel += 3
                }
            }
        }
    }
}
