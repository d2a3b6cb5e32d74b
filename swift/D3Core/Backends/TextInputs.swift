import Foundation

/// The text graph's inputs for prompts that share their beginning and their bucket. What they
/// share, which is most of the work, is done once.
struct TextInputs {
    private let embeddings: Embeddings
    private let beginningLength: Int
    private let bucket: Int
    private let rotary: [String: Tensor]
    private var shared: Tensor

    /// `features` has the vision tokens of each of the beginning's media runs.
    init(
        _ beginning: Beginning, features: [[Float]], bucket: Int, embeddings: Embeddings,
        config: BundleConfig
    ) {
        self.embeddings = embeddings
        self.bucket = bucket
        beginningLength = beginning.ids.count
        rotary = Self.rotary(config.rope, beginning.positions(upTo: bucket)).inputs(
            config.precision)
        shared = Tensor([1, bucket, config.hiddenSize], config.precision)
        let padding = repeatElement(config.padID, count: bucket - beginningLength)
        embeddings.write(beginning.ids + padding, to: &shared, row: 0)
        for (start, tokens) in zip(beginning.mediaStarts, features) {
            shared.write(tokens, at: start * config.hiddenSize)
        }
    }

    func inputs(ending: [Int]) -> [String: Tensor] {
        let length = beginningLength + ending.count
        var hidden = shared
        embeddings.write(ending, to: &hidden, row: beginningLength)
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
