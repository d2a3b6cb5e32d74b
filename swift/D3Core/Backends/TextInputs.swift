import Foundation

/// The text graph's inputs for prompts that share their prefix and their bucket. What they
/// share, which is most of the work, is done once.
struct TextInputs {
    private let embeddings: Embeddings
    private let prefixLength: Int
    private let bucket: Int
    private let rotary: [String: Tensor]
    private var shared: Tensor

    /// `features` has the vision tokens of each of the prefix's media runs.
    init(
        _ prefix: Prefix, features: [[Float]], bucket: Int, embeddings: Embeddings,
        config: BundleConfig
    ) {
        self.embeddings = embeddings
        self.bucket = bucket
        prefixLength = prefix.ids.count
        rotary = Self.rotary(config.rope, prefix.positions(upTo: bucket)).inputs(
            config.precision)
        shared = Tensor([1, bucket, config.hiddenSize], config.precision)
        let padding = repeatElement(config.padID, count: bucket - prefixLength)
        embeddings.write(prefix.ids + padding, to: &shared, row: 0)
        for (start, tokens) in zip(prefix.mediaStarts, features) {
            shared.write(tokens, at: start * config.hiddenSize)
        }
    }

    func inputs(suffix: [Int]) -> [String: Tensor] {
        let length = prefixLength + suffix.count
        var hidden = shared
        embeddings.write(suffix, to: &hidden, row: prefixLength)
        var valid = Tensor([bucket], shared.precision)
        valid.write([Float](repeating: 1, count: length), at: 0)
        var last = Tensor([1, bucket], shared.precision)
        last.write([1], at: length - 1)
        return rotary.merging(["hidden": hidden, "key_valid": valid, "last_onehot": last]) { $1 }
    }

    /// The frequencies take a position's time, row and column in turn.
    private static func rotary(_ rope: BundleConfig.Rope, _ positions: [Position]) -> Rotary {
        let frequencies = Rotary.frequencies(theta: rope.theta, count: rope.width / 2)
        let axes = frequencies.indices.map { $0 < 3 * rope.sections[$0 % 3] ? $0 % 3 : 0 }
        var rotary = Rotary(rows: positions.count, width: rope.width)
        for (row, position) in positions.enumerated() {
            rotary.set(row: row) { Float(position[axes[$0]]) * frequencies[$0] }
        }
        return rotary
    }
}

/// The table of token embeddings, which stays on disk.
struct Embeddings: Sendable {
    private let table: Data
    private let width: Int

    init(of bundle: ModelBundle) throws {
        width = bundle.config.hiddenSize
        table = try bundle.table(
            "embeddings.f16", rows: bundle.config.vocabularySize, columns: width, of: .float16)
    }

    func write(_ ids: [Int], to hidden: inout Tensor, row first: Int) {
        let length = width * Tensor.Precision.float16.size
        table.withUnsafeBytes { table in
            for (offset, id) in ids.enumerated() {
                let row = UnsafeRawBufferPointer(rebasing: table[id * length..<(id + 1) * length])
                hidden.write(row, of: .float16, at: (first + offset) * width)
            }
        }
    }
}

/// The `cos` and `sin` inputs of a graph. Each row holds its angles twice over.
struct Rotary {
    private let width: Int
    private var cosines: [Float]
    private var sines: [Float]

    /// Rows that are never set have angles of zero.
    init(rows: Int, width: Int) {
        self.width = width
        cosines = [Float](repeating: 1, count: rows * width)
        sines = [Float](repeating: 0, count: rows * width)
    }

    static func frequencies(theta: Double, count: Int) -> [Float] {
        (0..<count).map { Float(pow(theta, -Double($0) / Double(count))) }
    }

    /// Sets a row from its `width / 2` angles. They are float32, as they were in training.
    mutating func set(row: Int, _ angle: (Int) -> Float) {
        let half = width / 2
        for index in 0..<half {
            let (place, angle) = (row * width + index, angle(index))
            (cosines[place], sines[place]) = (cos(angle), sin(angle))
            (cosines[place + half], sines[place + half]) = (cosines[place], sines[place])
        }
    }

    func inputs(_ precision: Tensor.Precision) -> [String: Tensor] {
        ["cos": cosines, "sin": sines].mapValues { values in
            var tensor = Tensor([values.count / width, width], precision)
            tensor.write(values, at: 0)
            return tensor
        }
    }
}
