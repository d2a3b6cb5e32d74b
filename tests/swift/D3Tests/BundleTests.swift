import Foundation
import Testing

@testable import D3Core

@Suite(.needsFixtures) struct BundleTests {
    private static let tables = [
        "tokenizer.json", "embeddings.f16", "pos_embed.f32", "readout.f32",
    ]
    private static let weights = "vision_P128.mlpackage/Data/com.apple.CoreML/weights/weight.bin"

    let question: Keyed<Question> = ["q": .noul("?")]

    @Test func aFolderThatIsNoBundle() async {
        for url in [Fixtures.folder, URL(string: "https://example.invalid/bundle")!] {
            await expectError(.bundle, "d3 convert coreml") { try ModelBundle(at: url) }
        }
    }

    @Test(arguments: tables + ["d3_E256.mlpackage", weights])
    func aMissingFile(name: String) async throws {
        let bundle = try Scratch(copying: "int8")
        try FileManager.default.removeItem(at: bundle[name])
        await expectError(.bundle, "\(name): it is missing") { try bundle.model() }
    }

    @Test(arguments: tables + ["coreml_config.json"], [0, 1_000])
    func aFileCutShortInAPublishedBundle(name: String, length: Int) async throws {
        let bundle = try Scratch.publishedBundle()
        try Data(contentsOf: bundle[name]).prefix(length).write(to: bundle[name])
        await expectError(.bundle, name) { try bundle.model() }
    }

    @Test(arguments: tables)
    func aChangedBit(name: String) async throws {
        let bundle = try Scratch(copying: "int8")
        var data = try Data(contentsOf: bundle[name])
        data[data.count / 2] ^= 1
        try data.write(to: bundle[name])
        await expectError(.bundle, "\(name): its checksum is wrong") { try bundle.model() }
    }

    @Test func aHalfCopiedGraph() async throws {
        let bundle = try Scratch(copying: "int8")
        try Data([1]).write(to: bundle[Self.weights])
        await expectError(.bundle, "weight.bin: it has 1 bytes") { try bundle.model() }
    }

    @Test func aWrongSetting() async throws {
        let cases: [(String, JSON?, String)] = [
            ("d3_apple.format_version", 3, "version 3; update"),
            ("d3_apple.attention_mode", "prefix_bidir", "d3_apple.attention_mode is"),
            ("d3_apple.reference.text.token_ids", [1_000_000], "token_ids is 1000000"),
            ("d3_apple.reference.vision.grid", [8, 8], "fit the smallest bucket"),
            ("d3_apple.reference.vision.values", [], "values is []"),
            ("codes", ["A"], "255 different codes"),
            ("hidden_size", nil, "hidden_size is missing"),
            ("hidden_size", 32, "embeddings.f16: it has"),
            ("pad_token_id", -1, "pad_token_id is -1"),
            ("image_token_id", 5, "does not give <|image_pad|> the id 5"),
            ("text_buckets", [], "text_buckets is []"),
            ("text_buckets", [512], "d3_E512.mlpackage: it is missing"),
            ("vision_buckets", [66], "a multiple of 4"),
            ("temperature", 0, "a positive number"),
            ("rope.mrope_section", [1, 1], "three numbers"),
            ("vision.num_heads", 0, "vision.num_heads is 0"),
            ("vision.num_position_embeddings", 63, "a square"),
            ("vision.patch_size", 14, "must be 16"),
            ("image.mean", [0.4, 0.4, 0.4], "image.mean"),
            ("image.rescale", 1, "1/255"),
        ]
        for (path, value, words) in cases {
            let bundle = try Scratch(copying: "int8")
            try bundle.setConfig(path, to: value)
            await expectError(.bundle, words) { try bundle.model() }
        }
    }

    @Test func noValueOfASettingTraps() async throws {
        let bundle = try Scratch.publishedBundle()
        let original = try Data(contentsOf: bundle["coreml_config.json"])
        let paths = try JSON(parsing: original).object!.flatMap { key, value in
            value.object?.keys.map { "\(key).\($0)" } ?? [key]
        }
        var answered = 0
        for path in paths {
            for value: JSON in [0, -1, 2, .integer(.max), 1e-300, [0, 0, 0], "x"] {
                try original.write(to: bundle["coreml_config.json"])
                try bundle.setConfig(path, to: value)
                do {
                    let model = try bundle.model { $0.maxPixels = 1_024 }
                    _ = try await model.ask(question, images: [.flat(1)])
                    answered += 1
                } catch {
                    #expect(error is D3Error, "\(path) = \(value)")
                }
            }
        }
        #expect(answered > 0)
    }

    @Test(arguments: [0.5, Float.nan])
    func aGraphThatMissesTheReferenceNeverAnswers(value: Float) async throws {
        let (bundle, runner) = (try Scratch(copying: "int8"), StubRunner())
        await runner.set(value: value)
        let model = try bundle.model(runner)
        for _ in 0..<2 {
            await expectError(.graph, "d3_E128 does not reproduce") {
                try await model.ask(question)
            }
            #expect(await runner.takeLog() == ["load d3_E128", "d3_E128", "unload d3_E128"])
        }
        await expectError(.graph, "vision_P128 does not reproduce") {
            try await model.ask(question, images: [.flat(1)])
        }
    }

    @Test func theCheckpointsOwnLengthLimitHolds() async throws {
        let bundle = try Scratch(copying: "int8")
        try bundle.setConfig("d3_apple.max_length", to: 20)
        await expectError(.limit, "over the 20 that the model takes") {
            try await bundle.model().ask(question)
        }
    }
}
