import Synchronization
import Testing

@testable import D3Core

/// `Watch.updates()`, from frames to what the model is given.
@Suite(.needsFixtures, .timeLimit(.minutes(2))) struct UpdateTests {
    private let bundle: Scratch
    private let backend: LightMeter
    private let model: DecisionModel

    init() throws {
        bundle = try .publishedBundle()
        let opened = try ModelBundle(at: bundle.url)
        backend = try LightMeter(opened)
        model = try DecisionModel(bundle: opened, backend: backend, options: .init())
    }

    private func watch(_ rules: Keyed<Rule>, _ configure: (inout Watch.Options) -> Void = { _ in })
        throws -> Watch
    {
        var options = Watch.Options()
        (options.timeout, options.window) = (nil, 1)
        configure(&options)
        return try Watch(model, rules: rules, options: options)
    }

    @Test func lazyLooksGiveTheChangesOfAskingEverything() async throws {
        func visit(_ second: Int) -> RGBImage { .flat((4..<9).contains(second) ? 255 : 0) }
        let rules: Keyed<Rule> = ["a": Rule("?", hold: 3), "b": Rule("!", hold: 3, cooldown: 60)]
        let (lazy, eager) = (try watch(rules), try watch(rules))
        let few = try await lazy.play(seconds: 18, visit)
        let all = try await eager.play(seconds: 18, askingEveryLook: true, visit)
        #expect(few.changes == ["start a 6.5", "start b 6.5", "end a 11.5", "end b 11.5"])
        #expect(all.changes == few.changes)
        #expect(all.looks.map(\.probabilities.keys) == Array(repeating: ["a", "b"], count: 18))
        #expect(few.looks.map(\.time) == [2.5, 5.5, 6.5, 9.5, 11.5, 14.5, 17.5])
        #expect(few.looks.map(\.skipped) == [2, 2, 0, 2, 1, 2, 2])
        #expect(eager.tally == Watch.Tally(made: 18, questions: 36))
        #expect(
            "\(lazy.tally)" == "looks due: 18; made: 11; questions asked: 20; "
                + "looks skipped: 7 that could change no rule")
    }

    @Test func aRuleThatWaitsIsAskedOnlyMeanwhileAndEndsWithTheOther() async throws {
        let watch = try watch([
            "parcel": Rule("?", hold: 1, crop: (0.5...1, 0...1), when: "person", every: 2),
            "person": Rule("?", hold: 1),
        ])
        let updates = try await watch.play(seconds: 7) { second in
            .halves(left: (1..<5).contains(second) ? 255 : 0, right: 255)
        }
        #expect(
            updates.changes == [
                "start person 1.5", "start parcel 2.5", "end person 5.5",
                "end parcel 5.5 by person",
            ])
        let looks = updates.looks.filter { $0.answers["parcel"] != nil }
        #expect(looks.map(\.time) == [2.5, 4.5])
        #expect(
            looks.first?.framesByRule.mapValues(\.last?.width) == ["parcel": 64, "person": 128])
    }

    @Test func rulesShareAPassIfTheyShareACropAndAState() async throws {
        let right: Watch.Region = (0.5...1, 0...1)
        let watch = try watch([
            "a": Rule("?", hold: 1),
            "b": Rule("?", hold: 1, yes: "lit", no: "dark", state: ["k": 1]),
            "c": Rule("?", hold: 1, crop: right), "d": Rule("!", hold: 1, state: ""),
        ])
        let frame = RGBImage.halves(left: 0, right: 255)
        #expect(try await watch.play(seconds: 1) { _ in frame }.changes == ["start c 0.5"])
        let passes = await backend.passes
        #expect(passes.map(\.keys) == [["a", "d"], ["b"], ["c"]])
        _ = try await model.ask(
            ["b": .noul("?", yes: "lit", no: "dark")], state: ["k": 1],
            videos: [Video(frames: [frame, frame])])
        #expect(await backend.passes.last == passes[1])
    }

    @Test func theGateSkipsStillLooksAndShowsWhatItSees() async throws {
        let watch = try watch(["r": Rule("?")]) {
            ($0.skipStill, $0.masks) = (20, [(x: 0.5...1, y: 0...1)])
        }
        #expect(watch.gateView() == nil)
        let updates = try await watch.play(seconds: 41) { second in
            .halves(left: second < 40 ? 40 : 240, right: second % 2 == 0 ? 200 : 0)
        }
        // The warm-up, the look after it, the one that is owed after 20 s, and the visitor's first.
        #expect(watch.tally.due - watch.tally.still == 10)
        #expect(updates.changes == [])
        let view = try #require(watch.gateView())
        #expect(
            Array(view.rgb.prefix(3)) == [250, 72, 72] && Array(view.rgb.suffix(3)) == [50, 50, 50])
    }

    @Test func aVisitorWakesAStillWatch() async throws {
        let watch = try watch(["r": Rule("?")]) { $0.skipStill = 600 }
        let updates = try await watch.play(seconds: 50) { .flat((20..<35).contains($0) ? 255 : 0) }
        #expect(updates.changes == ["start r 21.5", "end r 36.5"])
        #expect(watch.tally.still > 30)
    }

    @Test func aWatchOutlivesAFailedLookAndSaysSo() async throws {
        let watch = try watch(["r": Rule("?")])
        let updates = try await watch.play(seconds: 8) { .flat($0 < 4 ? LightMeter.fatal : 255) }
        #expect(updates.changes == ["blind no GPU", "sighted", "start r 5.5"])
        #expect(watch.tally == Watch.Tally(made: 3, lazy: 3, lost: 2, questions: 3))
    }

    @Test func aRuleThatCannotBeAskedEndsTheWatch() async throws {
        let watch = try watch(["r": Rule(String(repeating: "long ", count: 2_000), hold: 1)])
        await expectError(.limit, #"question "r""#) {
            try await watch.play(seconds: 1) { _ in .flat(0) }
        }
    }

    @Test func onlyTheFramesOfExpectedLooksAreResizedAsTheyArrive() async throws {
        let watch = try watch(["r": Rule("?", hold: 3)])
        let waiting = Mutex<[Int]>([])
        _ = try await watch.play(seconds: 7) { _ in
            waiting.withLock { $0.append(watch.sampler.waiting.bytes / RGBImage.flat(0).rgb.count) }
            return .flat(0)
        }
        // Before each frame. The third look is the first that is made, and the sixth is foreseen.
        #expect(waiting.withLock { $0 } == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 4, 0, 1])
    }

    @Test func framesThatWaitTakeBoundedMemory() throws {
        let sampler = try watch(["r": Rule("?", crop: (0...0.02, 0...0.02))]).sampler
        let image = RGBImage.flat(0, width: 3_840, height: 2_160)
        var frames = try (0..<5).map { try sampler.take(image, at: Double($0), expecting: []) }
        #expect(
            sampler.waiting.bytes == Sampler.mostWaitingBytes / image.rgb.count * image.rgb.count)
        frames.removeAll()
        #expect(sampler.waiting.bytes == 0)
    }

    @Test func mistakesAreReportedByName() async {
        var choice = Rule(.choice("?", options: ["x", "y"]), watching: .anyOf(["x"]))
        choice.yes = "x"
        let mistakes: [(Rule, String)] = [
            (Rule("?", yes: " "), "yes must be some text"),
            (Rule("?", no: ""), "no must be some text"),
            (choice, "yes and no describe a yes-or-no question"),
            (Rule("?", state: [.double(.nan)]), "state holds nan"),
            (Rule("?", crop: (0...1, 0.5...0.5)), "crop must be"),
            (Rule("?", every: 0), "every must be"), (Rule("?", every: 86_401), "every must be"),
            (Rule("?", when: "c"), #"when names no rule "c""#),
        ]
        for (rule, words) in mistakes {
            await expectError(.request, #"rule "a": "# + words) { try watch(["a": rule]) }
        }
        await expectError(.request, #"rule "a" waits for "b" waits for "a", so"#) {
            try watch(["a": Rule("?", when: "b"), "b": Rule("?", when: "a")])
        }
        let rules: Keyed<Rule> = ["a": Rule("?")]
        await expectError(.request, "skipStill must") { try watch(rules) { $0.skipStill = .nan } }
        await expectError(.request, "need skipStill") {
            try watch(rules) { $0.masks = [(0...1, 0...1)] }
        }
        await expectError(.request, "each mask must") {
            try watch(rules) { ($0.skipStill, $0.masks) = (1, [(0...2, 0...1)]) }
        }
    }
}

/// A model whose answer to every noul is whether its newest frame's first pixel is bright.
private actor LightMeter: Backend {
    /// The level at which it fails instead.
    static let fatal: UInt8 = 13

    nonisolated let capacity = (tokens: 1_000, patches: 128)
    /// The prompts of each request.
    private(set) var passes: [Keyed<[Int]>] = []
    /// The hidden state that the readout takes for a yes.
    private let yes: [Float]

    init(_ bundle: ModelBundle) throws {
        let width = bundle.config.hiddenSize
        let rows = try bundle.floats(
            "readout.f32", rows: CheckedQuestion.maxOptions, columns: width)
        yes = (0..<width).map { 10_000 * (rows[width + $0] - rows[$0]) }
    }

    func encode(_ pairs: [FramePair]) -> [[Float]] { pairs.map { [Float($0.second.rgb[0])] } }

    func forward(_ prompts: Prompts, features: [[Float]]) throws -> [[Int]: [Float]] {
        let level = features.last![0]
        guard level != Float(Self.fatal) else { throw D3Error(.graph, "no GPU") }
        passes.append(prompts.ids)
        let state = level > 127 ? yes : yes.map { -$0 }
        return Dictionary(prompts.questions.values.map { ($0.suffix, state) }) { $1 }
    }

    func prewarm(progress: @Sendable (LoadProgress) -> Void) {}
    func unload() {}
}

extension Watch {
    /// Pushes two frames for each second, and lets each one-second window be dealt with in turn.
    fileprivate func play(seconds: Int, askingEveryLook: Bool = false, _ scene: (Int) -> RGBImage)
        async throws -> [Update]
    {
        let reader = Task {
            try await updates(askingEveryLook: askingEveryLook).reduce(into: [Update]()) {
                $0.append($1)
            }
        }
        for second in 0..<seconds {
            for half in [0, 0.5] { try push(scene(second), at: Double(second) + half) }
            while tally.due <= second { try await Task.sleep(for: .microseconds(200)) }
        }
        finish()
        return try await reader.value
    }
}

extension [Watch.Update] {
    fileprivate var looks: [Watch.Look] {
        compactMap { if case .look(let look) = $0 { look } else { nil } }
    }

    fileprivate var changes: [String] {
        compactMap {
            switch $0 {
            case .look: nil
            case .start(let rule, let time, _): "start \(rule) \(time)"
            case .end(let rule, let time, _, nil): "end \(rule) \(time)"
            case .end(let rule, let time, _, let cause?): "end \(rule) \(time) by \(cause)"
            case .blind(let reason): "blind \(reason)"
            case .sighted, .offline, .online: "\($0)"
            }
        }
    }
}

extension RGBImage {
    /// 128 x 32 pixels.
    fileprivate static func halves(left: UInt8, right: UInt8) -> RGBImage {
        let row = [UInt8](repeating: left, count: 192) + repeatElement(right, count: 192)
        return RGBImage(
            size: PixelSize(height: 32, width: 128),
            rgb: Array(repeatElement(row, count: 32).joined()))
    }
}
