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
        let positions = prefix.positions(upTo: bucket)
        rotary = Rotary(config.rope, positions: positions, from: 0, rows: bucket)
            .inputs(config.precision)
        shared = Tensor([1, bucket, config.hiddenSize], config.precision)
        embeddings.write(prefix, features: features, to: &shared, row: 0)
        let padding = [Int](repeating: config.padID, count: bucket - prefixLength)
        embeddings.write(padding, to: &shared, row: prefixLength)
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
}

/// The table of token embeddings, which stays on disk.
struct Embeddings: Sendable {
    private let table: Data
    /// A float16 for each row, if the table is int8.
    private let scales: Data?
    private let rows: [Int: Int]?
    private let width: Int

    init(of bundle: ModelBundle) throws {
        (width, rows) = (bundle.config.hiddenSize, bundle.config.embeddingRows)
        let count = rows?.count ?? bundle.config.vocabularySize
        if bundle.config.version == 1 {
            table = try bundle.table("embeddings.f16", rows: count, columns: width, bytesEach: 2)
            scales = nil
        } else {
            table = try bundle.table("embeddings.i8", rows: count, columns: width, bytesEach: 1)
            scales = try bundle.table("embedding_scales.f16", rows: count, columns: 1, bytesEach: 2)
        }
    }

    /// Writes a prefix, with `features` in place of its media runs.
    func write(_ prefix: Prefix, features: [[Float]], to hidden: inout Tensor, row first: Int) {
        write(prefix.ids, to: &hidden, row: first)
        for (start, tokens) in zip(prefix.mediaStarts, features) {
            hidden.write(tokens, at: (first + start) * width)
        }
    }

    /// Each token must have an embedding, as ``PromptBuilder`` and ``Reference`` make sure.
    func write(_ ids: [Int], to hidden: inout Tensor, row first: Int) {
        let length = scales == nil ? 2 * width : width
        table.withUnsafeBytes { table in
            for (offset, id) in ids.enumerated() {
                let (row, place) = (rows?[id] ?? id, (first + offset) * width)
                let bytes = UnsafeRawBufferPointer(
                    rebasing: table[(row * length)...].prefix(length))
                if let scale = scale(of: row) {
                    hidden.write(bytes.map { Float(Int8(bitPattern: $0)) * scale }, at: place)
                } else {
                    hidden.write(bytes, of: .float16, at: place)
                }
            }
        }
    }

    private func scale(of row: Int) -> Float? {
        scales?.withUnsafeBytes {
            Half.value(of: $0.loadUnaligned(fromByteOffset: 2 * row, as: UInt16.self))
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

    /// For tokens from row `first` on. The frequencies take a position's time, row and column in
    /// turn.
    init(_ rope: BundleConfig.Rope, positions: [Position], from first: Int, rows: Int) {
        self.init(rows: rows, width: rope.width)
        let frequencies = Self.frequencies(theta: rope.theta, count: rope.width / 2)
        let axes = frequencies.indices.map { $0 < 3 * rope.sections[$0 % 3] ? $0 % 3 : 0 }
        for (row, position) in positions.enumerated() {
            set(row: first + row) { Float(position[axes[$0]]) * frequencies[$0] }
        }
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
