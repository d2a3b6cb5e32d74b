import Testing

@testable import D3Core

/// A bundle of `--preset phone --rules`. `EngineParity` holds its graph's inputs to Python's.
@Suite(.needsFixtures, .timeLimit(.minutes(2))) struct RulesBundleTests {
    let bundle: Scratch
    let runner = StubRunner()
    let ball = Question.noul("Is there a ball?")

    init() throws {
        bundle = try Scratch(copying: "rules")
    }

    private func uncheckedModel() throws -> DecisionModel {
        try bundle.setConfig("d3_apple.reference", to: nil)
        return try bundle.model(runner)
    }

    @Test func itCarriesEveryFieldOfItsRules() throws {
        let rules = try bundle.model().rules
        #expect(rules.keys == ["ball", "warm", "upset", "right"])
        let (ball, warm, upset, right) = (rules[0].1, rules[1].1, rules[2].1, rules[3].1)
        #expect((ball.on, ball.off, ball.hold, ball.cooldown) == (0.9, 0.3, 2, 1.5))
        #expect((warm.hold, warm.when, upset.every) == (1, "ball", 2))
        #expect(upset.state.description == #"{"price": 1.0, "a": "é"}"#)
        #expect((right.yes, right.no) == ("A ball", "None"))
        #expect(right.crop?.x == 0.5...1 && right.crop?.y == 0...1)
        #expect(
            "\(warm.subject) \(upset.subject)" == #"anyOf(["red", "green"]) atLeast("annoyed")"#)
        let asked = try Fixtures.json("look")[at: "questions"]
        #expect([warm.question.json, upset.question.json] == [asked["warm"], asked["upset"]])
        #expect(try Scratch(copying: "phone").model().rules.isEmpty)
    }

    @Test func theFirstBundleOfFormat2StillOpens() async throws {
        let folder = Fixtures.project.appending(path: "tests/python/coreml/format_2")
        let stored = try ModelBundle(at: folder)
        let backend = try GraphBackend(bundle: stored, runner: runner, savesMemory: true)
        let model = try DecisionModel(bundle: stored, backend: backend, options: .init())
        #expect(model.rules.keys == ["ball", "blue", "late", "anger"])
    }

    @Test func aWatchAsksThemAll() async throws {
        let model = try uncheckedModel()
        var options = Watch.Options()
        (options.timeout, options.maxPixels) = (nil, 32_768)
        var rules = model.rules
        rules["warm"]?.when = nil
        let watch = try Watch(model, rules: rules, options: options)
        var events = watch.makeAsyncIterator()
        for time in [0, 0.5, 1, 1.5] { try watch.push(.flat(9, width: 256, height: 128), at: time) }
        guard case .look(let look) = try await events.next() else {
            Issue.record("no look")
            return
        }
        #expect(Set(look.answers.keys) == Set(rules.keys))
        // Two rules have a state or a crop of their own.
        #expect(await runner.takeLog().count { $0.hasPrefix("look_E") } == 3)
    }

    @Test func whatItCannotAskSaysToConvertAgain() async throws {
        let model = try uncheckedModel()
        for words in ["Is the zebra quiet?", String(repeating: "Is there a ball", count: 12)] {
            await expectError(
                .request, #"question "q"; add it to the rule file, and convert again"#
            ) {
                try await model.ask(["ball": ball, "q": .noul(words)])
            }
        }
        await expectError(.request, "cannot read this state") {
            try await model.ask(["ball": ball], state: "Zebra")
        }
        let frames = (0..<16).map { RGBImage.flat($0, width: 256, height: 128) }
        await expectError(.limit, "convert the model with larger --text-buckets") {
            try await model.ask(["ball": ball], videos: [Video(frames: frames)])
        }
        #expect(await runner.takeLog() == [])
    }

    @Test func oneWrongQuestionFailsTheReference() throws {
        let recorded = Field(value: ["output": [3, 4, 0, 5], "tolerance": 0.1], path: "")
        let (expected, graph) = (try Reference.Expectation(recorded), Graph.text(tokens: 1))
        try expected.check([3, 4, 0, 5, 3, 4.4], from: graph, rows: 3)
        #expect(throws: D3Error.self) {
            try expected.check([3, 4, 0, 5, 3, 4.6], from: graph, rows: 3)
        }
    }

    @Test(
        arguments: [
            ("look.questions", 0, "d3_apple.look.questions is 0"),
            ("look.suffix_tokens", 2, "at most 2 ids"),
            ("embedding_ids", [5, 4], "must be ascending"),
            ("reference.look.prefix_ids", [1100], "among embedding_ids"),
            ("rules.ball.unless", "warm", "rules.ball.unless is unknown; update"),
            ("rules.upset.level", 3, "rules.upset.level is 3"),
            ("rules.right.crop", [1, 0, 0, 1], "rules.right.crop is"),
        ] as [(String, JSON, String)])
    func aDamagedConfigIsNamed(path: String, value: JSON, words: String) async throws {
        try bundle.setConfig("d3_apple.\(path)", to: value)
        await expectError(.bundle, words) { try bundle.model() }
    }
}
