/// One run of the vision tower: its bucket, and which of the frame pairs share it.
struct VisionCall: Equatable {
    let bucket: Int
    let pairs: [Int]

    /// Of all ways to cut pairs of `sizes` patches, largest first, into calls, the one with the
    /// least arithmetic. Every pair must fit the largest bucket.
    static func plan(sizes: [Int], buckets: [Int], towerWidth: Int) -> [VisionCall] {
        let order = sizes.indices.sorted { (-sizes[$0], $0) < (-sizes[$1], $1) }
        // From each pair on: the least cost, and the bucket and the end of the first call.
        var best = [(cost: Int, bucket: Int, end: Int)](
            repeating: (0, 0, 0), count: order.count + 1)
        for start in order.indices.reversed() {
            best[start] = (.max, 0, order.count)
            var (end, filled) = (start, 0)
            for bucket in buckets {
                while end < order.count, filled + sizes[order[end]] <= bucket {
                    filled += sizes[order[end]]
                    end += 1
                }
                guard end > start else { continue }
                // A block multiplies each patch by 12 width² weights, and attends with 2 width a key.
                let cost = bucket * (6 * towerWidth + bucket) + best[end].cost
                if cost < best[start].cost { best[start] = (cost, bucket, end) }
            }
        }
        var calls: [VisionCall] = []
        var start = 0
        while start < order.count {
            let (_, bucket, end) = best[start]
            calls.append(VisionCall(bucket: bucket, pairs: Array(order[start..<end])))
            start = end
        }
        return calls
    }
}

/// Makes the vision tower's inputs for one or more grids that share a bucket.
struct VisionInputs: Sendable {
    private static let hidden: Float = -10_000

    private let tower: BundleConfig.Tower
    private let learnedPositions: [Float]

    init(of bundle: ModelBundle) throws {
        tower = bundle.config.tower
        learnedPositions = try bundle.floats(
            "pos_embed.f32", rows: tower.side * tower.side, columns: tower.width)
    }

    /// `writePatches` is given the index of each grid and the place for its patches.
    func inputs(
        for grids: [Grid], bucket: Int, writePatches: (Int, UnsafeMutablePointer<Float>) -> Void
    ) -> [String: Tensor] {
        var patches = Tensor([bucket, FramePair.patchValues], .float32)
        var positions = Tensor([bucket, tower.width], .float32)
        var rotary = Rotary(rows: bucket, width: tower.headWidth)
        let quarter = tower.headWidth / 4
        let frequencies = Rotary.frequencies(theta: tower.theta, count: quarter)
        var blocks: [Range<Int>] = []
        var start = 0
        for (index, grid) in grids.enumerated() {
            patches.withFloats { writePatches(index, $0 + start * FramePair.patchValues) }
            positions.withFloats { stretch(learnedPositions, over: grid, $0 + start * tower.width) }
            grid.forEachPatch { patch, row, column in
                rotary.set(row: start + patch) {
                    Float($0 < quarter ? row : column) * frequencies[$0 % quarter]
                }
            }
            blocks.append(start..<start + grid.patches)
            start += grid.patches
        }
        let mask = Self.mask(blocks + [start..<bucket], bucket: bucket)
        return rotary.inputs(.float32)
            .merging(["patches": patches, "pos_embeds": positions, "mask": mask]) { $1 }
    }

    /// Lets each block of patches, the padding among them, see only itself.
    private static func mask(_ blocks: [Range<Int>], bucket: Int) -> Tensor {
        var mask = Tensor([1, 1, bucket, bucket], .float32)
        for block in blocks {
            var scores = [Float](repeating: hidden, count: bucket)
            for column in block { scores[column] = 0 }
            for row in block { mask.write(scores, at: row * bucket) }
        }
        return mask
    }

    /// Stretches the learned square bilinearly over a grid's patches, with its corners aligned.
    private func stretch(
        _ table: UnsafePointer<Float>, over grid: Grid, _ target: UnsafeMutablePointer<Float>
    ) {
        let (side, width) = (tower.side, tower.width)
        func neighbours(_ tokens: Int) -> [(before: Int, after: Int, share: Float)] {
            evenlySpaced(from: 0, to: Double(side - 1), count: tokens * Grid.merge).map { place in
                let before = Int(Float(place))
                return (before, min(before + 1, side - 1), Float(place) - Float(before))
            }
        }
        let (rows, columns) = (neighbours(grid.rows), neighbours(grid.columns))
        grid.forEachPatch { patch, row, column in
            let (top, bottom, down) = rows[row]
            let (left, right, across) = columns[column]
            let (a, b) = (table + (top * side + left) * width, table + (top * side + right) * width)
            let (c, d) = (a + (bottom - top) * side * width, b + (bottom - top) * side * width)
            let (up, back) = (1 - down, 1 - across)
            let result = target + patch * width
            var index = 0
            while index < width {
                let onLeft = a[index] * up + c[index] * down
                let onRight = b[index] * up + d[index] * down
                result[index] = onLeft * back + onRight * across
                index &+= 1
            }
        }
    }
}
