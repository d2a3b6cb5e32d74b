import Testing

@testable import D3Core

@Suite(.needsFixtures, .timeLimit(.minutes(2))) struct PrewarmTests {
    let bundle: Scratch
    let runner = StubRunner()
    let loads = ["load vision_P128", "load vision_P64", "load d3_E256", "load d3_E128"]
    let short = Question.noul("Is there a ball?")
    let long = Question.noul(String(repeating: "Is there a ball? ", count: 16))

    init() throws {
        bundle = try .publishedBundle()
    }

    @Test func laterRequestsLoadNothingInAnyBucket() async throws {
        let model = try bundle.model(runner)
        try await model.prewarm()
        #expect(await runner.takeLog() == loads)
        try await model.prewarm()
        _ = try await model.ask(["short": short, "long": long])
        _ = try await model.ask(["q": short], images: [.flat(1)])
        _ = try await model.ask(["q": short], videos: [Video(frames: [.flat(2)])])
        #expect(await Set(runner.takeLog()) == ["d3_E128", "d3_E256", "vision_P64", "vision_P128"])
    }

    @Test func itReportsEachGraph() async throws {
        let progress = Recorder<LoadProgress>()
        let model: any DecisionMaker = try bundle.model(runner)
        try await model.prewarm { progress.add($0) }
        #expect(
            progress.values == (0...4).map { LoadProgress(.preparing, completed: $0, total: 4) })
    }

    @Test func itLoadsAgainWhatWasUnloaded() async throws {
        let model = try bundle.model(runner)
        try await model.prewarm()
        await model.unload()
        #expect(await runner.takeLog().count { $0.hasPrefix("unload") } == 4)
        try await model.prewarm()
        #expect(await runner.takeLog() == loads)
    }

    @Test func savingMemoryItHoldsOneGraphOfEachKindAtATime() async throws {
        let model = try bundle.model(runner) { $0.savesMemory = true }
        try await model.prewarm()
        _ = try await model.ask(["q": short])
        #expect(
            await runner.takeLog() == [
                "load vision_P128", "unload vision_P128", "load vision_P64",
                "load d3_E256", "unload d3_E256", "load d3_E128", "d3_E128",
            ])
    }

    @Test func cancellingStopsItBeforeTheNextGraphAndKeepsItsWork() async throws {
        let model = try bundle.model(runner)
        let prewarming = await runner.hold { try await model.prewarm() }
        prewarming.cancel()
        await runner.release()
        await #expect(throws: CancellationError.self) { try await prewarming.value }
        #expect(await runner.takeLog() == [loads[0]])
        try await model.prewarm()
        #expect(await runner.takeLog() == Array(loads.dropFirst()))
    }

    @Test func aRequestWaitsForIt() async throws {
        let model = try bundle.model(runner)
        let prewarming = await runner.hold { try await model.prewarm() }
        async let response = model.ask(["q": short])
        try await Task.sleep(for: .milliseconds(100))  // Time for the request to go wrong.
        await runner.release()
        _ = try await (prewarming.value, response)
        #expect(await runner.takeLog() == loads + ["d3_E128"])
    }

    @Test func aGraphThatFailsToLoadIsTriedAgain() async throws {
        let model = try bundle.model(runner)
        await runner.set(failure: D3Error(.graph, "out of memory"))
        await expectError(.graph, "out of memory") { try await model.prewarm() }
        await runner.set()
        try await model.prewarm()
        #expect(await runner.takeLog() == [loads[0]] + loads)
    }

    @Test func itHoldsGraphsToTheReference() async throws {
        let checked = try Scratch(copying: "int8")
        await expectError(.graph, "vision_P128 does not reproduce") {
            try await checked.model(runner).prewarm()
        }
        #expect(await runner.takeLog() == [loads[0], "vision_P128", "unload vision_P128"])
    }
}
