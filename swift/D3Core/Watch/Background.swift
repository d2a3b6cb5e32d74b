/// What each patch of a view is usually like, and how much it changes by itself between lessons.
///
/// Values come in three planes of patches: brightness, then two differences of colour.
struct Background: Sendable {
    /// One level of 255.
    static let level: Int32 = 4_096

    // A patch has moved if it is further from its usual self than its limit: the floor plus a
    // multiple of the restlessness around it, up to the ceiling. Codecs keep colour less well than
    // brightness.
    private static let floors = [10 * level, 16 * level, 16 * level]
    private static let multiple: Int32 = 4
    private static let ceiling = 64 * level
    /// The most restlessness that the warm-up can teach.
    private static let firstGuess = 8 * level
    /// A white sky stays white as the light drifts.
    private static let blownOut = 250 * level
    /// The most that light drifts from one lesson to the next, in 1024ths.
    private static let drift = 32

    // Every frame is judged, but only about two a second are lessons. The durations count lessons.
    private static let lessonSeconds = 0.375
    private static let warmUp = 13
    /// For a still patch's usual self to follow it.
    private static let follow: Int32 = 16
    /// For a patch that stays changed to be taken as it is.
    private static let settle: Int32 = 4
    /// For restlessness, which must outlast the lulls between gusts.
    private static let rise: Int32 = 16, fall: Int32 = 256
    /// In which no restlessness is learnt around a patch that was far over its limit.
    private static let wary: Int32 = 8

    private(set) var lastLesson: Double
    /// Which patches of the last frame were over their limits.
    private(set) var moved: [Bool]
    private(set) var usual: [Int32]
    private let columns: Int
    private var firstLessons: [[Int32]]
    private var previous: [Int32]
    private var restlessness: [Int32]
    private var movedFor: [Int32], waryFor: [Int32]

    init(_ patches: [Int32], columns: Int, at time: Double) {
        (lastLesson, self.columns) = (time, columns)
        (firstLessons, usual, previous) = ([patches], patches, patches)
        restlessness = Array(repeating: 0, count: patches.count)
        moved = Array(repeating: false, count: patches.count / 3)
        movedFor = Array(repeating: 0, count: moved.count)
        waryFor = movedFor
    }

    var limits: [Int32] {
        let around = spread(restlessness)  // Leaves blow into the patches beside their own.
        return around.indices.map {
            min(Self.floors[$0 / moved.count] + Self.multiple * around[$0], Self.ceiling)
        }
    }

    /// How far each patch's limit has risen, from 0 at the floor to 1 at the ceiling.
    var shareOfCeiling: [Float] {
        let limits = limits
        return moved.indices.map { patch in
            Self.floors.enumerated().reduce(0) { most, floor in
                let risen = limits[floor.offset * moved.count + patch] - floor.element
                return max(most, Float(risen) / Float(Self.ceiling - floor.element))
            }
        }
    }

    /// Says whether anything moved, and learns from the frame if a lesson is due.
    mutating func judge(_ patches: [Int32], at time: Double) -> Bool {
        let isLesson = time - lastLesson >= Self.lessonSeconds
        if isLesson { lastLesson = time }
        guard firstLessons.isEmpty else {
            if isLesson { warmUp(with: patches) }
            return true
        }
        let (usual, limits) = (relit(for: patches), limits)
        let distance = zip(patches, usual).map { abs($0 - $1) }
        moved = inAnyPlane { distance[$0] > limits[$0] }
        if isLesson {
            let visitors = inAnyPlane { 2 * distance[$0] > 3 * limits[$0] }
            learnRestlessness(from: patches, limits: limits, awayFrom: visitors)
            learnUsual(from: patches, relit: usual)
        }
        return moved.contains(true)
    }

    /// Starts from medians, on which someone who walks by meanwhile leaves no mark.
    private mutating func warmUp(with patches: [Int32]) {
        firstLessons.append(patches)
        guard firstLessons.count == Self.warmUp else { return }
        for index in patches.indices {
            let seen = firstLessons.map { $0[index] }
            let median = seen.sorted()[Self.warmUp / 2]
            let deviation = seen.map { abs($0 - median) }.sorted()[Self.warmUp / 2]
            (usual[index], restlessness[index]) = (median, min(2 * deviation, Self.firstGuess))
        }
        (previous, firstLessons) = (patches, [])
    }

    /// The usual view in this frame's light, going by the patches that were still.
    private func relit(for patches: [Int32]) -> [Int32] {
        let follows = moved.indices.map { min(patches[$0], usual[$0]) < Self.blownOut }
        var (now, before) = (1, 1)
        for patch in moved.indices where follows[patch] && !moved[patch] {
            now += Int(patches[patch])
            before += Int(usual[patch])
        }
        let drift = max(
            -Self.drift, min(((now - before) * 1_024).floored(over: before), Self.drift))
        return usual.indices.map {
            usual[$0] + (follows[$0 % moved.count] ? (usual[$0] * Int32(drift)) >> 10 : 0)
        }
    }

    private mutating func learnRestlessness(
        from patches: [Int32], limits: [Int32], awayFrom visitors: [Bool]
    ) {
        let near = spread(spread(visitors.map { $0 ? 1 : 0 }))
        waryFor = zip(near, waryFor).map { $0 > 0 ? Self.wary : max($1 - 1, 0) }
        for index in patches.indices where waryFor[index % moved.count] == 0 {
            // Going by the previous lesson, not the usual view, a creeping visitor teaches little.
            let change = min(abs(patches[index] - previous[index]), limits[index])
            let excess = change - restlessness[index]
            restlessness[index] += excess > 0 ? excess / Self.rise : excess.floored(over: Self.fall)
        }
        previous = patches
    }

    private mutating func learnUsual(from patches: [Int32], relit: [Int32]) {
        movedFor = zip(moved, movedFor).map { $0 ? $1 + 1 : 0 }
        let longest = spread(movedFor)
        usual = patches.indices.map { index in
            let patch = index % moved.count
            if longest[patch] >= Self.settle { return patches[index] }
            let step = (patches[index] - relit[index]).floored(over: Self.follow)
            return relit[index] + (moved[patch] ? 0 : step)
        }
        movedFor = movedFor.map { $0 >= Self.settle ? 0 : $0 }
    }

    private func inAnyPlane(_ holds: (Int) -> Bool) -> [Bool] {
        moved.indices.map { holds($0) || holds($0 + moved.count) || holds($0 + 2 * moved.count) }
    }

    /// The largest of each patch and the eight around it, plane by plane.
    private func spread(_ values: [Int32]) -> [Int32] {
        func widened(_ values: [Int32], by step: Int, within run: Int) -> [Int32] {
            var result = values
            for start in stride(from: 0, to: values.count, by: run) {
                for index in start..<start + run - step {
                    result[index] = max(result[index], values[index + step])
                    result[index + step] = max(result[index + step], values[index])
                }
            }
            return result
        }
        return widened(widened(values, by: columns, within: moved.count), by: 1, within: columns)
    }
}

extension SignedInteger {
    /// The quotient by a positive number, rounded down as Python's is, and not towards zero.
    fileprivate func floored(over divisor: Self) -> Self {
        (self < 0 ? self - divisor + 1 : self) / divisor
    }
}
