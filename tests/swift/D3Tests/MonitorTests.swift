import Foundation
import Observation
import Testing

@testable import D3Core

/// A camera that plays dark frames and then bright ones, and keeps a log.
private struct LoggedCamera: FrameSource {
    let log: Recorder<String>
    var isAllowed = true
    var player = ScriptedCamera(
        (0..<12).map { .flat($0 < 6 ? 0 : 255) }, interval: .milliseconds(2))

    func requestAccess() -> Bool { isAllowed }

    func start(feeding watch: Watch) async throws {
        log.add("start")
        try await player.start(feeding: watch)
    }

    func stop() async {
        await player.stop()
        log.add("stop")
    }
}

/// Says yes to a bright frame.
private struct LoggedModel: DecisionMaker {
    let log: Recorder<String>
    var prewarming: @Sendable () async throws -> Void = {}

    func answer(_ request: DecisionRequest) -> Response {
        let answer = Answer(noul: Double(request.videos[0].frames[3].rgb[0]) / 255)
        return Response(model: "", answers: request.questions.mapValues { _ in answer })
    }

    func prewarm(progress: @escaping @Sendable (LoadProgress) -> Void) async throws {
        log.add("prewarm")
        try await prewarming()
    }

    func unload() { log.add("unload") }
}

@MainActor @Suite(.timeLimit(.minutes(2))) struct MonitorTests {
    let log = Recorder<String>()
    let system = Recorder<AsyncStream<SystemEvent>.Continuation>()

    private func monitor(camera: LoggedCamera? = nil, load: CameraMonitor.Loader? = nil)
        -> CameraMonitor
    {
        let usual: CameraMonitor.Loader = { [log] _ in
            log.add("load")
            return LoggedModel(log: log)
        }
        return CameraMonitor(
            camera: camera ?? LoggedCamera(log: log),
            system: { [system] in AsyncStream { system.add($0) } }, load: load ?? usual)
    }

    private func run(_ monitor: CameraMonitor, _ name: String = "bright") -> Task<Void, Never> {
        var options = Watch.Options()
        options.timeout = nil
        return Task { await monitor.run([name: Rule("?", hold: 1)], options: options) }
    }

    private func post(_ event: SystemEvent) { system.values.last?.yield(event) }

    @Test func itWatchesUntilItIsCancelled() async throws {
        let (monitor, changes) = (monitor(), Recorder<Void>())
        withObservationTracking {
            _ = monitor.status
        } onChange: {
            changes.add(())
        }
        var seen: [[String]] = []
        let running = Task {
            await monitor.run(["bright": Rule("?", hold: 1)], askingEveryLook: true) { update in
                if case .start = update { seen.append(monitor.activeRules) }
                if case .end = update { seen.append(monitor.activeRules) }
            }
        }
        try await until { seen.count >= 2 }
        #expect(seen.prefix(2) == [["bright"], []])
        #expect(monitor.frame != nil && monitor.probabilities.keys == ["bright"])
        running.cancel()
        await running.value
        #expect(monitor.status == .idle && changes.values.count == 1)
        #expect(log.values == ["load", "prewarm", "start", "stop"])
    }

    @Test func theCameraRestsWhileTheAppIsAwayHotOrPaused() async throws {
        let monitor = monitor()
        let running = run(monitor)
        let causes: [(CameraMonitor.Status, (Bool) -> Void)] = [
            (.paused, { post(.active(!$0)) }), (.tooHot, { post(.overheated($0)) }),
            (.paused, { monitor.isPaused = $0 }),
        ]
        for (status, set) in causes {
            try await until { log.values.last == "start" }
            #expect(monitor.status == .watching)
            set(true)
            try await until { log.values.last == "stop" }
            #expect(monitor.status == status)
            set(false)
        }
        running.cancel()
        await running.value
    }

    @Test func itHeedsMemoryWarningsUntilItIsLetGo() async throws {
        var monitor = Optional(monitor())
        let running = run(monitor!)
        try await until { log.values.last == "start" }
        running.cancel()
        await running.value
        post(.memoryWarning)
        try await until { log.values.last == "unload" }
        system.values[0].onTermination = { [log] _ in log.add("deaf") }
        monitor = nil
        try await until { log.values.last == "deaf" }
    }

    @Test func newRulesTakeOverAndKeepTheModel() async throws {
        let monitor = monitor()
        let first = run(monitor, "old")
        try await until { monitor.probabilities["old"] != nil }
        let second = run(monitor, "new")
        await first.value
        try await until { monitor.probabilities.keys == ["new"] }
        second.cancel()
        await second.value
        #expect(log.values == ["load", "prewarm", "start", "stop", "prewarm", "start", "stop"])
    }

    @Test(.needsFixtures) func withoutRulesItWatchesThoseOfItsBundle() async throws {
        let bundle = try Scratch(copying: "rules")
        try bundle.setConfig("d3_apple.reference", to: nil)
        let model = try bundle.model(StubRunner())
        let player = ScriptedCamera([.flat(9, width: 256, height: 128)], interval: .milliseconds(2))
        let monitor = monitor(camera: LoggedCamera(log: log, player: player)) { _ in model }
        var options = Watch.Options()
        (options.timeout, options.maxPixels) = (nil, 32_768)
        let running = Task { await monitor.run(options: options, askingEveryLook: true) }
        try await until { !monitor.probabilities.isEmpty }
        #expect(Set(monitor.probabilities.keys).isSuperset(of: ["ball", "upset", "right"]))
        running.cancel()
        await running.value
        withExtendedLifetime(bundle) {}
    }

    @Test func aDownloadShowsItsProgressAndCanBeCancelled() async throws {
        let half = LoadProgress(.downloading, completed: 1_000_000, total: 2_000_000)
        let monitor = monitor { progress in
            progress(half)
            try await Task.sleep(for: .seconds(600))
            throw D3Error(.bundle, "it was not cancelled")
        }
        let running = run(monitor)
        try await until { monitor.status == .loading(half) }
        #expect(monitor.status.description == "Downloading the model: 1 MB of 2 MB")
        running.cancel()
        await running.value
        #expect(monitor.status == .idle)
    }

    @Test func prewarmingThatLostTheGPUGoesOnInTheForeground() async throws {
        let (log, hasLeft) = (log, Recorder<Void>())
        let monitor = monitor { _ in
            LoggedModel(log: log) {
                guard log.values == ["prewarm"] else { return }
                try await until { !hasLeft.values.isEmpty }
                log.add("refused")
                throw D3Error(.graph, "no GPU")
            }
        }
        let running = run(monitor)
        try await until { log.values == ["prewarm"] }
        post(.active(false))
        post(.memoryWarning)  // Its unloading shows that the event before it has been heard.
        try await until { log.values.contains("unload") }
        hasLeft.add(())
        try await until { log.values.contains("refused") }
        try await Task.sleep(for: .milliseconds(50))  // Time to try again too soon.
        #expect(log.values.last == "refused")
        post(.active(true))
        try await until { log.values.suffix(2) == ["prewarm", "start"] }
        running.cancel()
        await running.value
    }

    @Test func whatStopsItIsInItsStatus() async throws {
        let denied = monitor(camera: LoggedCamera(log: log, isAllowed: false))
        await run(denied).value
        #expect(denied.status == .denied)

        let mistaken = monitor()
        await mistaken.run(["r": Rule("?", on: 2)])
        #expect(mistaken.status.description.hasPrefix("Stopped: rule \"r\""))

        let aimless = monitor { _ in ScriptedModel([:]) }
        await aimless.run()
        #expect(aimless.status.description.hasPrefix("Stopped: give some rules"))

        let offline = monitor { _ in throw D3Error(.bundle, "no network") }
        await run(offline).value
        #expect(offline.status == .failed(reason: "no network") && log.values.isEmpty)

        let broken = monitor(camera: LoggedCamera(log: log, player: ScriptedCamera([])))
        await run(broken).value
        #expect(broken.status == .failed(reason: "the scripted camera has no frames"))
    }
}
