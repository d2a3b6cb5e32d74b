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
