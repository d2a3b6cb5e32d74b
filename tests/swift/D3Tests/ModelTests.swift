import Foundation
import Testing

@testable import D3Core

/// The sample bundle has text buckets of 128 and 256 tokens, and vision buckets of 64 and 128.
@Suite(.needsFixtures, .timeLimit(.minutes(2))) struct ModelTests {
    let bundle: Scratch
    let runner = StubRunner()
    let short: Keyed<Question> = ["q": .noul("Is there a ball?")]
    let long = Question.noul(String(repeating: "Is there a ball? ", count: 16))

    init() throws {
        bundle = try .publishedBundle()
    }

    @Test func onlyNewPairsAreEncoded() async throws {
        let model = try bundle.model(runner)
        func visionCalls(_ levels: [UInt8]) async throws -> [String] {
            let frames = levels.map { RGBImage.flat($0, width: 128, height: 128) }
            _ = try await model.ask(short, videos: [Video(frames: frames)])
            return await runner.takeLog().filter { $0.hasPrefix("vision") }
        }
        #expect(try await visionCalls([1, 2, 3, 4]) == ["vision_P64", "vision_P64"])
        #expect(try await visionCalls([3, 4, 5, 6]) == ["vision_P64"])
        #expect(try await visionCalls([1, 2, 5, 6]) == [])
        #expect(try await visionCalls([2, 1, 2, 1]) == ["vision_P64"])
        await model.unload()
        #expect(await runner.takeLog().contains("unload vision_P64"))
        #expect(try await visionCalls([1, 2]) == ["vision_P64"])
    }

    @Test func thePairCacheForgetsTheLeastRecentlyUsed() {
        let pairs = (0..<3).map { FramePair(first: .flat($0), second: .flat($0)) }
        var cache = PairCache(maxBytes: 5 * pairs[0].first.rgb.count)
        cache.insert([0], for: pairs[0])
        cache.insert([1], for: pairs[1])
        #expect(cache.tokens(of: pairs[0]) == [0])
        cache.insert([2], for: pairs[2])
        #expect(pairs.map { cache.tokens(of: $0) } == [[0], nil, [2]])
    }

    @Test func savingMemoryKeepsOneTextGraph() async throws {
        let model = try bundle.model(runner) { $0.savesMemory = true }
        _ = try await model.ask(short)
        _ = try await model.ask(["short": short[0].value, "long": long])
        #expect(
            await runner.takeLog() == [
                "load d3_E128", "d3_E128", "unload d3_E128", "load d3_E256", "d3_E256", "d3_E256",
            ])
    }

    @Test func requestsRunOneAtATime() async throws {
        let model = try bundle.model(runner)
        let responses = try await withThrowingTaskGroup(of: Response.self) { group in
            for _ in 0..<8 { group.addTask { try await model.ask(["a": long, "b": .noul("?")]) } }
            return try await group.reduce(into: []) { $0.append($1) }
        }
        #expect(responses.count == 8 && responses.allSatisfy { $0 == responses[0] })
        #expect(
            await runner.takeLog().filter { !$0.hasPrefix("load") }
                == repeatElement(["d3_E128", "d3_E256"], count: 8).flatMap(\.self))
    }

    @Test func aCancelledRequestStopsBetweenGraphs() async throws {
        let model = try bundle.model(runner)
        try await model.prewarm()
        _ = await runner.takeLog()
        let request = await runner.hold { try await model.ask(["a": .noul("a"), "b": .noul("b")]) }
        request.cancel()
        await runner.release()
        await #expect(throws: CancellationError.self) { try await request.value }
        #expect(await runner.takeLog() == ["d3_E128"])
        #expect(try await model.ask(short)["q"]?.noul != nil)
    }

    @Test func unusableOutputsAreErrors() async throws {
        let model = try bundle.model(runner)
        await runner.set(value: .nan)
        await expectError(.graph, #"question "q": the model's output is not finite"#) {
            try await model.ask(short)
        }
        await runner.set(hiddenSize: 63)
        await expectError(.graph, "not 1 x 64") { try await model.ask(short) }
    }

    @Test func badQuestionsAndStatesAreRefusedBeforeAnyGraphRuns() async throws {
        let model = try bundle.model(runner)
        let deep = (0..<101).reduce(JSON.null) { inner, _ in [inner] }
        let cases: [(Keyed<Question>, JSON, D3Error.Kind, String)] = [
            ([:], nil, .request, "at least one question"),
            (["": long], nil, .request, "nonempty"),
            (["a": long, "a": long], nil, .request, #""a" appears twice"#),
            (
                ["a\n": Question(json: 3)], nil, .request,
                #"question "a\n": a question is an object"#
            ),
            (["a": Question(json: ["type": "bool"])], nil, .request, #"type "bool""#),
            (["a": .choice("?", options: ["x", "x"])], nil, .request, #"the key "x" twice"#),
            (["a": .choice("?", options: (0...255).map(String.init))], nil, .request, "1 to 255"),
            (Keyed((0...512).map { ("\($0)", long) }), nil, .limit, "Limits.questions"),
            (short, ["x": .double(.nan)], .request, "the state holds nan"),
            (short, .bigInteger("1, 2"), .request, "not an integer"),
            (short, deep, .limit, "nested over 100"),
            (
                short, .string(String(repeating: "7", count: 300)), .limit,
                "256 of this bundle's largest"
            ),
            (
                short, .string(String(repeating: "7", count: 9_000_000)), .limit,
                "Limits.promptTokens"
            ),
        ]
        for (questions, state, kind, words) in cases {
            await expectError(kind, words) { try await model.ask(questions, state: state) }
        }
        #expect(await runner.takeLog() == [])
    }

    @Test func badMediaAreRefusedByName() async throws {
        let model = try bundle.model(runner) { $0.limits.videoTokens = 4 }
        let frame = RGBImage.flat(0)
        let cases: [(Video, D3Error.Kind, String)] = [
            (Video(frames: []), .media, "videos[0]: the video has no frames"),
            (Video(frames: [frame, .flat(0, width: 65)]), .media, "frame 1 is 65 x 32"),
            (Video(frames: [frame], timestamps: []), .media, "1 frames but 0 timestamps"),
            (Video(frames: [frame], timestamps: [.nan]), .media, "timestamps must be"),
            (Video(frames: [frame, frame], timestamps: [2, 1]), .media, "in order"),
            (Video(frames: Array(repeating: frame, count: 6)), .limit, "Limits.videoTokens"),
        ]
        for (video, kind, words) in cases {
            await expectError(kind, words) { try await model.ask(short, videos: [video]) }
        }
        await expectError(.media, "images[1]: 201 x 1 is thinner") {
            try await model.ask(short, images: [frame, .flat(0, width: 201, height: 1)])
        }
        await expectError(.limit, "Limits.pictures") {
            try await model.ask(short, images: Array(repeating: frame, count: 65))
        }
        await expectError(.request, "maxPixels") { try bundle.model { $0.maxPixels = 1_023 } }
    }

    @Test func impossibleImagesCannotBeMade() async {
        await expectError(.media, "no pixels") { try RGBImage(width: 0, height: 1, rgb: []) }
        await expectError(.media, "needs 12 bytes") { try RGBImage(width: 2, height: 2, rgb: [0]) }
        await expectError(.limit, "pixels") { try RGBImage(width: .max, height: .max, rgb: []) }
        for row in [-8, 7, 9, Int.max] {
            await expectError(.media, "do not hold") {
                try [UInt8](repeating: 0, count: 24).withUnsafeBytes {
                    try RGBImage(copying: $0, width: 2, height: 3, bytesPerRow: row, layout: .bgra)
                }
            }
        }
    }

    @Test func anotherTokenizerIsUsedButNotTrusted() async throws {
        struct Wrapped: TextTokenizer {
            let own: BytePairTokenizer
            let trigger: String
            let id: Int

            func encode(_ text: String) -> [Int] {
                text.contains(trigger) ? [id] : own.encode(text)
            }
        }
        let own = BytePairTokenizer(vocabulary: try ModelBundle(at: bundle.url).vocabulary())
        func model(_ trigger: String, _ id: Int) throws -> DecisionModel {
            try bundle.model { $0.tokenizer = Wrapped(own: own, trigger: trigger, id: id) }
        }
        let usual = try await bundle.model().ask(short, state: "odd").inputTokens
        #expect(try await model("odd", 5).ask(short, state: "odd").inputTokens < usual)
        await expectError(.request, "other ids than the model expects") { try model("สวัสดี", 5) }
        for id in [own.vocabulary.controls["<|im_end|>"]!, -1, 1 << 40] {
            await expectError(.request, "the state: the tokenizer made id \(id)") {
                try await model("odd", id).ask(short, state: "odd")
            }
        }
    }
}
