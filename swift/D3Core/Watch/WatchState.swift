/// All that a ``Watch`` shares between the camera's thread and its reader.
struct WatchState: Sendable {
    /// What the reader does next.
    enum Step {
        case report(Watch.Event)
        case awaitLook(Task<Void, Never>)
        case wait
        case stop
    }

    private(set) var window: SlidingWindow<RGBImage>
    var slowdown = 1
    var bell: AsyncStream<Void>.Continuation?

    var isPaused = false {
        didSet {
            guard isPaused != oldValue else { return }
            interrupt()
            lastHeard = .now
        }
    }

    private var evaluator: RuleEvaluator
    private var latestTime = -Double.infinity
    private var frameSize: PixelSize?
    /// The newest full window that has not been looked at.
    private var pending: Watch.Window?
    /// Windows completed since the last look began.
    private var passed = 0
    private var look: Task<Void, Never>?
    private var events: [Watch.Event] = []
    private var lastHeard = ContinuousClock.now
    private var isOffline = false
    private var isFinished = false
    private var failure: (any Error)?

    init(window: SlidingWindow<RGBImage>, evaluator: RuleEvaluator) {
        self.window = window
        self.evaluator = evaluator
    }

    /// Notes that the source is alive, and says whether its frame of this time is needed.
    mutating func offer(_ time: Double) throws -> Bool {
        guard !isPaused, !isFinished else { return false }
        // A straggler is only dropped, but a clock that started again would silence the watch.
        guard time > latestTime - 1 else {
            throw D3Error(
                .media,
                "time went back from \(latestTime) to \(time); push frames in order, and make a "
                    + "new Watch for a new recording")
        }
        latestTime = max(latestTime, time)
        if isOffline { events.append(.online) }
        (isOffline, lastHeard) = (false, .now)
        return window.wants(time)
    }

    mutating func add(_ frame: RGBImage, at time: Double) {
        guard !isPaused, !isFinished else { return }
        if frame.size != frameSize { window.clear() }  // One video cannot hold two sizes.
        frameSize = frame.size
        guard var full = window.add(frame, at: time) else { return }
        full.skipped += passed
        passed = full.skipped + 1
        if passed >= slowdown { pending = full }
    }

    /// Goes offline if the source has been silent too long. Returns when to check again, if ever.
    mutating func checkSilence(timeout: Duration) -> Duration? {
        guard !isFinished else { return nil }
        guard !isPaused, !isOffline else { return timeout }
        let remaining = timeout - lastHeard.duration(to: .now)
        guard remaining <= .zero else { return remaining }
        isOffline = true
        interrupt()
        events.append(.offline)
        return timeout
    }

    mutating func nextStep(starting start: (Watch.Window) -> Task<Void, Never>) throws -> Step {
        if !events.isEmpty { return .report(events.removeFirst()) }
        if let full = pending {
            let task = start(full)
            (pending, passed, look) = (nil, 0, task)
            return .awaitLook(task)
        }
        if let error = failure {
            failure = nil
            throw error
        }
        return isFinished ? .stop : .wait
    }

    mutating func evaluate(_ full: Watch.Window, by answers: Keyed<Answer>) {
        events += evaluator.events(at: full, answers: answers)
    }

    mutating func finish(throwing error: (any Error)?) {
        if !isFinished { (isFinished, failure) = (true, error) }
    }

    mutating func fail(with error: any Error) {
        (isFinished, failure, pending) = (true, error, nil)
    }

    /// Forgets the frames so far, and with them any look that is under way.
    private mutating func interrupt() {
        window.clear()
        look?.cancel()
        (pending, passed) = (nil, 0)
        evaluator.interrupt()
    }
}
