import Foundation

/// `coreml_config.json`, checked so that nothing computed from it can trap.
struct BundleConfig: Sendable {
    static let fileName = "coreml_config.json"

    struct Rope {
        let width: Int
        let theta: Double
        let sections: [Int]
    }

    struct Tower {
        let width: Int
        let headWidth: Int
        /// The side of the square of learned positions.
        let side: Int
        let theta: Double
    }

    /// The shape of the look graph, which answers several questions after one prefix.
    struct Look {
        let questions: Int
        let prefixTokens: Int
        let suffixTokens: Int

        var tokens: Int { prefixTokens + suffixTokens }
        var graph: Graph { .look(tokens: tokens, questions: questions) }
    }

    struct Checksum {
        let bytes: Int
        let sha256: String
    }

    let version: Int
    let name: String
    let codes: [String]
    let hiddenSize: Int
    let vocabularySize: Int
    let padID: Int
    let temperature: Double
    let textBuckets: [Int]
    let visionBuckets: [Int]
    let rope: Rope
    let tower: Tower
    /// The ids that the file gives to control tokens, which the tokenizer must agree with.
    let namedControls: [String: Int]

    // A published bundle has none of the following.
    let precision: Tensor.Precision
    let maxLength: Int?
    let addedTokens: [String: Int]
    let checksums: [String: Checksum]
    let reference: Reference?

    // Only a bundle made for its rules has these, and it has no text buckets.
    let look: Look?
    let rules: Keyed<Rule>
    /// The row of each token that has an embedding.
    let embeddingRows: [Int: Int]?

    var graphs: [Graph] {
        (look.map { [$0.graph] } ?? textBuckets.map(Graph.text)) + visionBuckets.map(Graph.vision)
    }

    init(parsing data: Data) throws {
        let file = Field(value: try JSON(parsing: data), path: "")
        let ours = file["d3_apple"]
        version = try Self.checkedVersion(of: file)
        let since2 = version > 1 ? ours : Field(value: .null, path: ours.path)
        look = try since2["look"].optional(Look.init)

        name = try file["model_name"].string()
        codes = try file["codes"].list { try $0.string() }
        guard codes.count == CheckedQuestion.maxOptions, codes.firstRepeated == nil else {
            throw file["codes"].mustBe("\(CheckedQuestion.maxOptions) different codes")
        }
        hiddenSize = try file["hidden_size"].integer(in: 1...65_536)
        vocabularySize = try file["vocab_size"].integer(in: 1...1 << 24)
        let ids = 0...vocabularySize - 1
        padID = try file["pad_token_id"].integer(in: ids)
        temperature = try file["temperature"].optional { try $0.positive() } ?? 1
        textBuckets =
            try look != nil
            ? [] : file["text_buckets"].list { try $0.integer(in: 1...262_144) }.sorted()
        visionBuckets = try file["vision_buckets"].list {
            try $0.integer(in: 4...16_384, multipleOf: 4)
        }.sorted()
        rope = try Rope(file["rope"])
        tower = try Tower(file["vision"])
        namedControls = [
            "<|image_pad|>": try file["image_token_id"].integer(in: ids),
            "<|vision_start|>": try file["vision_start_token_id"].integer(in: ids),
            "<|vision_end|>": try file["vision_end_token_id"].integer(in: ids),
        ]

        precision = ours["weights"].value == "fp32" ? .float32 : .float16
        maxLength = try ours["max_length"].optional { try $0.integer(in: 1...Int.max) }
        addedTokens = try ours["added_tokens"].members { try $0.integer(in: ids) }
        checksums = try ours["checksums"].members {
            try Checksum(bytes: $0["bytes"].integer(in: 0...Int.max), sha256: $0["sha256"].string())
        }
        rules = try since2["rules"].optional(Rule.all) ?? [:]
        embeddingRows = try since2["embedding_ids"].optional { [padID] field in
            let kept = try field.list { try $0.integer(in: ids) }
            guard zip(kept, kept.dropFirst()).allSatisfy(<), kept.contains(padID) else {
                throw field.mustBe("ascending, and hold pad_token_id")
            }
            return Dictionary(uniqueKeysWithValues: zip(kept, kept.indices))
        }
        reference = try ours["reference"].optional {
            [look, textBuckets, visionBuckets, embeddingRows] in
            try Reference(
                $0, look: look, tokens: textBuckets.first ?? 0, patches: visionBuckets[0]
            ) { field in
                let id = try field.integer(in: ids)
                if let embeddingRows, embeddingRows[id] == nil {
                    throw field.mustBe("among embedding_ids")
                }
                return id
            }
        }
    }

    func hasEmbeddings(for ids: [Int]) -> Bool {
        embeddingRows.map { rows in ids.allSatisfy { rows[$0] != nil } } ?? true
    }

    /// Refuses a bundle whose graphs expect other inputs than this host makes.
    private static func checkedVersion(of file: Field) throws -> Int {
        let (ours, vision, image) = (file["d3_apple"], file["vision"], file["image"])
        let version = try ours.optional { try $0["format_version"].integer(in: 1...Int.max) } ?? 1
        if ours.value != .null {
            guard version <= 2 else {
                throw D3Error(.bundle, "its format is version \(version); update this package")
            }
            try ours["weights"].require(oneOf: ["int8", "fp16", "fp32"])
            try ours["attention_mode"].require(oneOf: ["noncausal_full_attention", "causal"])
        }
        try vision["merge_size"].require(oneOf: [.integer(Grid.merge)])
        try vision["patch_size"].require(oneOf: [.integer(Grid.patchSide)])
        try vision["temporal_patch_size"].require(oneOf: [2])
        try image["mean"].optional { try $0.require(oneOf: [[0.5, 0.5, 0.5]]) }
        try image["std"].optional { try $0.require(oneOf: [[0.5, 0.5, 0.5]]) }
        if let rescale = try image["rescale"].optional({ try $0.positive() }),
            abs(rescale * 255 - 1) > 1e-6
        {
            throw image["rescale"].mustBe("1/255")
        }
        return version
    }
}

extension BundleConfig.Look {
    fileprivate init(_ field: Field) throws {
        questions = try field["questions"].integer(in: 1...64)
        prefixTokens = try field["prefix_tokens"].integer(in: 1...262_144)
        suffixTokens = try field["suffix_tokens"].integer(in: 1...262_144)
    }
}

extension BundleConfig.Rope {
    fileprivate init(_ field: Field) throws {
        width = try field["rotary_dim"].integer(in: 2...4_096, multipleOf: 2)
        theta = try field["theta"].positive()
        sections = try field["mrope_section"].list { try $0.integer(in: 0...4_096) }
        guard sections.count == 3 else { throw field["mrope_section"].mustBe("three numbers") }
    }
}

extension BundleConfig.Tower {
    fileprivate init(_ field: Field) throws {
        let heads = try field["num_heads"].integer(in: 1...1_024)
        width = try field["hidden_size"].integer(in: 1...65_536, multipleOf: 4 * heads)
        headWidth = width / heads
        let positions = try field["num_position_embeddings"].integer(in: 1...1 << 20)
        side = Int(Double(positions).squareRoot())
        guard side * side == positions else {
            throw field["num_position_embeddings"].mustBe("a square")
        }
        theta = try field["rope_theta"].optional { try $0.positive() } ?? 10_000
    }
}
