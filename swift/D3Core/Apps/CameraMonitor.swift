import Foundation
import Observation

/// Where a ``CameraMonitor`` gets its frames: `DeviceCamera`, ``ScriptedCamera``, or your own.
public protocol FrameSource: Sendable {
    /// Asks the user if need be. By default, access is granted.
    func requestAccess() async -> Bool
    /// Pushes frames to the watch until `stop()`. It is called again after a pause.
    func start(feeding watch: Watch) async throws
    func stop() async
}

extension FrameSource {
    public func requestAccess() async -> Bool { true }
}

/// What the system tells an app.
package enum SystemEvent: Sendable {
    case active(Bool)
    case overheated(Bool)
    case memoryWarning
}

/// All that a view needs to watch a camera: the permission, the capture, the model and the watch.
///
///     @State private var monitor = CameraMonitor(.resource("d3-edge"))
///     ...
///     Text(monitor.status.description)
///         .task { await monitor.run(["door": Rule("Is someone at the door?")]) }
///
/// The camera and the model rest while the app is not active or the device is critically hot. A
/// memory warning unloads the graphs until the next look.
@MainActor @Observable
public final class CameraMonitor {
    /// What the monitor is doing. Its description is an English sentence for the user.
    public enum Status: Sendable, Equatable {
        /// It is not running, or is waiting for the user's permission.
        case idle
        /// The user has not allowed the camera.
        case denied
        case loading(LoadProgress)
        case watching
        /// `isPaused` is set, or the app is not active.
        case paused
        /// It goes on when the device has cooled.
        case tooHot
        /// The camera is sending nothing.
        case offline
        /// The model is failing, and is still being tried.
        case blind(reason: String)
        /// It has stopped. Run it again to retry; a download resumes.
        case failed(reason: String)
    }

    package typealias Loader =
        @Sendable (@escaping @Sendable (LoadProgress) -> Void) async throws -> any DecisionMaker

    public var status: Status {
        guard stage == .watching else { return stage }
        if isOverheated { return .tooHot }
        if !shouldLook { return .paused }
        return isOffline ? .offline : blindness.map(Status.blind) ?? .watching
    }

    /// The newest frame that the model saw.
    public private(set) var frame: RGBImage?
    /// Each rule's probability when it was last asked.
    public private(set) var probabilities: Keyed<Double> = [:]
    /// The rules that have started and not ended, oldest first.
    public private(set) var activeRules: [String] = []
    /// Rests the camera and the model. Rules that are active stay so.
    public var isPaused = false {
        didSet { conditionsChanged() }
    }

    private var stage = Status.idle
    private var isActive = true
    private var isOverheated = false
    private var isOffline = false
    private var blindness: String?

    private let camera: any FrameSource
    private let load: Loader
    private let system: @MainActor () -> AsyncStream<SystemEvent>
    @ObservationIgnored private var model: (any DecisionMaker)?
    @ObservationIgnored private var watch: Watch?
    @ObservationIgnored private var running: Task<Void, Never>?
    @ObservationIgnored private var listening: Task<Void, Never>?
    @ObservationIgnored private var bell: AsyncStream<Void>.Continuation?
    @ObservationIgnored private var wasInterrupted = false

    package init(
        camera: any FrameSource, system: @escaping @MainActor () -> AsyncStream<SystemEvent>,
        load: @escaping Loader
    ) {
        self.camera = camera
        self.system = system
        self.load = load
    }

    deinit {
        listening?.cancel()
    }

    /// Asks for the camera, gets the model ready, and watches until its task is cancelled or
    /// `status` says why not. Another call takes this one's place, and keeps the model.
    ///
    /// - Parameters:
    ///   - rules: What to watch for. By default, the rules that the bundle carries.
    ///   - options: Which frames the model sees.
    ///   - askingEveryLook: Keeps `frame` and `probabilities` live, at the cost of more looks.
    ///   - onUpdate: Called with each update, once the properties show it.
    public func run(
        _ rules: Keyed<Rule>? = nil, options: Watch.Options = Watch.Options(),
        askingEveryLook: Bool = false,
        onUpdate: @escaping @MainActor (Watch.Update) -> Void = { _ in }
    ) async {
        let previous = running
        previous?.cancel()
        let task = Task {
            await previous?.value
            await followingTheSystem { changes in
                // A mistake in a rule should not wait for a download.
                if let rules { _ = try Watch(ScriptedModel([:]), rules: rules, options: options) }
                guard await camera.requestAccess() else { return .denied }
                let model = try await readyModel(changes)
                let watch = try Watch(model, rules: rules ?? ownRules(of: model), options: options)
                try await feeding(watch, changes) {
                    for try await update in watch.updates(askingEveryLook: askingEveryLook) {
                        show(update)
                        onUpdate(update)
                    }
                }
                return .idle
            }
        }
        running = task
        await withTaskCancellationHandler {
            await task.value
        } onCancel: {
            task.cancel()
        }
    }

    private var shouldLook: Bool { isActive && !isPaused && !isOverheated }

    private func ownRules(of model: any DecisionMaker) throws -> Keyed<Rule> {
        guard let rules = (model as? DecisionModel)?.rules, !rules.isEmpty else {
            throw D3Error(.request, "give some rules; only a bundle made with --rules has its own")
        }
        return rules
    }

    /// Runs `work` from a clean slate, with a stream that rings whenever the conditions change.
    private func followingTheSystem(_ work: @MainActor (AsyncStream<Void>) async throws -> Status)
        async
    {
        guard !Task.isCancelled else { return }
        (stage, frame, probabilities) = (.idle, nil, [:])
        (isOffline, blindness) = (false, nil)
        let (changes, bell) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        self.bell = bell
        if listening == nil {
            // This outlasts the run, as the model and its memory do.
            listening = Task { [weak self, events = system()] in
                for await event in events { self?.handle(event) }
            }
        }
        do {
            stage = try await work(changes)
        } catch {
            stage = Task.isCancelled ? .idle : .failed(reason: error.localizedDescription)
        }
        activeRules = []
    }

    private func handle(_ event: SystemEvent) {
        switch event {
        case .active(let value):
            isActive = value
            wasInterrupted = wasInterrupted || !value
        case .overheated(let value):
            isOverheated = value
        case .memoryWarning:
            Task { [model] in await model?.unload() }
        }
        conditionsChanged()
    }

    private func conditionsChanged() {
        watch?.isPaused = !shouldLook
        bell?.yield()
    }

    private func readyModel(_ changes: AsyncStream<Void>) async throws -> any DecisionMaker {
        while true {
            if !isActive { for await _ in changes where isActive { break } }
            try Task.checkCancellation()
            wasInterrupted = false
            do {
                return try await loadAndPrewarm()
            } catch  where wasInterrupted {
                // iOS takes the network and the GPU from an app that leaves the screen.
            }
        }
    }

    private func loadAndPrewarm() async throws -> any DecisionMaker {
        stage = .loading(LoadProgress(.preparing, completed: 0, total: 0))
        let (reports, reporter) = AsyncStream<LoadProgress>.makeStream(
            bufferingPolicy: .bufferingNewest(1))
        let showing = Task {
            for await progress in reports where !Task.isCancelled { stage = .loading(progress) }
        }
        defer { showing.cancel() }
        let model = if let model { model } else { try await load { reporter.yield($0) } }
        self.model = model
        try await model.prewarm { reporter.yield($0) }
        return model
    }

    /// Keeps the camera on whenever it should be, while `work` runs.
    private func feeding(
        _ watch: Watch, _ changes: AsyncStream<Void>,
        during work: @MainActor () async throws -> Void
    ) async throws {
        (self.watch, stage) = (watch, .watching)
        conditionsChanged()
        let switching = Task {
            var isOn = false
            do {
                for await _ in changes where isOn != shouldLook && !Task.isCancelled {
                    isOn.toggle()
                    if isOn { try await camera.start(feeding: watch) } else { await camera.stop() }
                }
            } catch {
                watch.finish(throwing: error)
            }
            if isOn { await camera.stop() }
        }
        var failure: (any Error)?
        do { try await work() } catch { failure = error }
        switching.cancel()
        await switching.value
        self.watch = nil
        if let failure { throw failure }
    }

    private func show(_ update: Watch.Update) {
        switch update {
        case .look(let look):
            frame = look.frames.last
            for (rule, probability) in look.probabilities { probabilities[rule] = probability }
        case .start(let rule, _, _): activeRules.append(rule)
        case .end(let rule, _, _, _): activeRules.removeAll { $0 == rule }
        case .offline: isOffline = true
        case .online: isOffline = false
        case .blind(let reason): blindness = reason
        case .sighted: blindness = nil
        }
    }
}

extension CameraMonitor.Status: CustomStringConvertible {
    public var description: String {
        switch self {
        case .idle: "Not watching"
        case .denied: "Allow the camera in Settings, under Privacy & Security"
        case .loading(let progress): progress.description
        case .watching: "Watching"
        case .paused: "Paused"
        case .tooHot: "Paused until the device cools"
        case .offline: "The camera is sending nothing"
        case .blind(let reason): "The model is failing: \(reason)"
        case .failed(let reason): "Stopped: \(reason)"
        }
    }
}
