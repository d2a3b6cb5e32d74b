import Testing

@testable import D3Core

@Suite(.needsFixtures, .timeLimit(.minutes(2))) struct WatchTests {
    /// Any answer starts it, so its events show how looks were counted.
    private static let eager = Rule("?", on: .leastNonzeroMagnitude)

    let bundle: Scratch
    let runner = StubRunner()
    let model: DecisionModel

    init() throws {
        bundle = try .publishedBundle()
        model = try bundle.model(runner)
    }

    private func watch(_ configure: (inout Watch.Options) -> Void = { _ in }) throws -> Watch {
        var options = Watch.Options()
        options.timeout = nil
        configure(&options)
        return try Watch(model, rules: ["r": Self.eager], options: options)
    }

    @Test func aSlowReaderGetsOnlyTheNewestWindow() async throws {
        let watch = try watch()
        try watch.push(frames: 0..<10)
        let look = try #require(await watch.nextLook())
        #expect(look.time == 4.5 && look.skipped == 3)
        #expect(look.frames == (6..<10).map { .flat($0) })
        #expect(watch.tally == Watch.Tally(made: 1, overtaken: 3, questions: 1))
    }

    @Test func framesThatAreNotNeededAreNeverMade() throws {
        let watch = try watch()
        var made = 0
        func frame() -> RGBImage {
            made += 1
            return .flat(0)
        }
        for index in 0..<60 { try watch.push(frame(), at: Double(index) / 30) }
        watch.isPaused = true
        try watch.push(frame(), at: 10)
        #expect(made == 4)
    }

    @Test func framesKeepComingWhileTheModelRuns() async throws {
        let watch = try watch()
        try watch.push(frames: 0..<4)
        let reader = await runner.hold { try await watch.summary() }
        try watch.push(frames: 4..<10)
        watch.finish()
        await runner.release()
        #expect(try await reader.value == ["look 1.5", "look 4.5 skipped 2", "start 4.5"])
    }

    @Test func slowingDownSkipsLooks() async throws {
        let watch = try watch()
        watch.slowdown = 2
        try watch.push(frames: 0..<6)
        #expect(try await watch.nextLook()?.time == 2.5)
        try watch.push(frames: 6..<8)
        watch.finish()
        #expect(try await watch.summary() == [])
    }

    @Test func aPauseDropsTheLookUnderWayAndRestartsTheCount() async throws {
        let watch = try watch()
        try watch.push(frames: 0..<4)
        #expect(try await watch.nextLook() != nil)
        try watch.push(frames: 4..<6)
        await runner.set(failure: D3Error(.graph, "no GPU in the background"))
        let reader = await runner.hold { try await watch.nextLook() }
        watch.isPaused = true
        await runner.release()
        _ = try? await model.ask(["wait": .noul("?")])  // It is queued behind the failing look.
        await runner.set()
        watch.isPaused = false
        try watch.push(frames: 20..<24)
        #expect(try await reader.value?.frames == (20..<24).map { .flat($0) })
        #expect(watch.tally == Watch.Tally(made: 2, lost: 1, questions: 2))
        watch.finish()
        #expect(try await watch.summary() == [])
    }

    @Test func aChangeOfShapeStartsTheWindowAgain() async throws {
        let watch = try watch()
        try watch.push(frames: 0..<3)
        for index in 3..<7 {
            try watch.push(.flat(0, width: 32, height: 64), at: Double(index) / 2)
        }
        watch.finish()
        #expect(try await watch.summary() == ["look 3.0"])
    }

    /// The bundle's largest vision bucket holds 32,768 pixels, well under a watch's own cap.
    @Test(arguments: [(nil, 160), (4_096, 64)] as [(Int?, Int)])
    func framesAreResizedOnceToWhatTheModelTakes(maxPixels: Int?, side: Int) async throws {
        var options = Watch.Options()
        options.timeout = nil
        let model = try bundle.model(runner) { $0.maxPixels = maxPixels }
        let watch = try Watch(model, rules: ["r": Self.eager], options: options)
        for time in [0, 1.5] { try watch.push(.flat(9, width: 256, height: 256), at: time) }
        #expect(try await watch.nextLook()?.frames[0] == .flat(9, width: side, height: side))
    }

    @Test func aClockThatStartsAgainIsAnError() async throws {
        let watch = try watch()
        for time in [50, 49.5] { try watch.push(.flat(0), at: time) }
        await expectError(.media, "went back from 50.0 to 0.0") { try watch.push(.flat(0), at: 0) }
    }

    @Test func aSilentSourceIsOfflineUntilItSendsAgain() async throws {
        let watch = try watch { $0.timeout = 0.05 }
        var events = watch.makeAsyncIterator()
        #expect(try await events.next() == .offline)
        try watch.push(frames: 0..<1)
        #expect(try await events.next() == .online)
        #expect(try await events.next() == .offline)
    }

    @Test func goingOfflineEmptiesTheWindowAndEndsNoRule() async throws {
        let options = Watch.Options()
        var evaluator = try RuleEvaluator(model, rules: ["r": Self.eager], options: options)
        let frame = try watch().sampler.take(.flat(0), at: 0, expecting: [])
        var state = WatchState(
            window: try SlidingWindow(seconds: 1, step: 1, rate: 2), evaluator: evaluator)
        for time in [0.0, 1] {
            let window = Watch.Window(time: time, frames: [frame, frame], skipped: 0)
            let outcome = await evaluator.look(at: window, eagerly: true)
            state.finishLook(outcome, by: evaluator, outlivingErrors: false)
        }
        state.add(frame, at: 1)
        _ = state.checkSilence(timeout: .zero)
        state.add(frame, at: 1.5)
        var events: [String?] = []
        while case .report(let update) = try state.nextStep(starting: { _, _ in
            Issue.record("a window held frames from both sides of the break")
            return Task {}
        }) {
            events.append(Watch.Event(update)?.summary)
        }
        #expect(events == ["look 0.0", "look 1.0", "start 1.0", "offline"])
    }

    @Test func aFailureOfTheModelEndsTheSequence() async throws {
        let watch = try watch()
        await runner.set(value: .nan)
        try watch.push(frames: 0..<4)
        await expectError(.graph, "not finite") { try await watch.summary() }
        #expect(try await watch.summary() == [])
    }

    @Test func aCancelledReaderCanBeFollowedByAnother() async throws {
        let watch = try watch()
        try watch.push(frames: 0..<4)
        let reader = await runner.hold { try await watch.summary() }
        reader.cancel()
        await runner.release()
        #expect(try await reader.value == [])
        try watch.push(frames: 4..<6)
        #expect(try await watch.nextLook()?.time == 2.5)
    }

    @Test func aWatchIsNotKeptAliveByItsTimer() async throws {
        weak var released: Watch?
        do {
            let watch = try watch { $0.timeout = 100 }
            released = watch
        }
        while released != nil { try await Task.sleep(for: .milliseconds(1)) }
    }

    @Test func mistakesAreReportedByName() async throws {
        await expectError(.request, #"rule "door": hold"#) {
            try Watch(model, rules: ["door": Rule("?", hold: 0)])
        }
        await expectError(.request, #"rule "door": watch a noul with .yes"#) {
            try Watch(model, rules: ["door": Rule(.noul("?"), watching: .atLeast("high"))])
        }
        await expectError(.request, "on must") {
            try Watch(model, rules: ["r": Rule("?", on: .nan)])
        }
        await expectError(.request, "at least one") { try Watch(model, rules: [:]) }
        await expectError(.request, "crop") { try watch { $0.crop.x = 0.5...2 } }
        await expectError(.request, "timeout") { try watch { $0.timeout = .infinity } }
        await expectError(.request, "step") { try watch { $0.step = 1e300 } }
        await expectError(.request, "maxPixels") { try watch { $0.maxPixels = -1 } }
        await expectError(.media, "time") { try watch().push(.flat(0), at: .nan) }
        await expectError(.media, "no pixels") {
            try watch { $0.crop.y = (1 - 1e-12)...1 }.push(.flat(0), at: 0)
        }
    }
}

extension Watch {
    /// Frames half a second apart, each as bright as its number.
    fileprivate func push(frames: Range<UInt8>) throws {
        for index in frames { try push(.flat(index), at: Double(index) / 2) }
    }

    func nextLook() async throws -> Look? {
        for try await case .look(let look) in self { return look }
        return nil
    }

    /// Every event until the end.
    func summary() async throws -> [String] {
        try await reduce(into: []) { $0.append($1.summary) }
    }
}

extension Watch.Event {
    fileprivate var summary: String {
        switch self {
        case .look(let look):
            "look \(look.time)" + (look.skipped > 0 ? " skipped \(look.skipped)" : "")
        case .start(_, let time, _): "start \(time)"
        case .end(_, let time, _): "end \(time)"
        case .offline, .online: "\(self)"
        }
    }
}
