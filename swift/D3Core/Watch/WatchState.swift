/// All that a ``Watch`` shares between the camera's thread and its reader.
struct WatchState: Sendable {
    /// What the reader does next.
    enum Step {
        case report(Watch.Update)
        case awaitLook(Task<Void, Never>)
        case wait
        case stop
    }

    var slowdown = 1
    var bell: AsyncStream<Void>.Continuation?

    var isPaused = false {
        didSet {
            guard isPaused != oldValue else { return }
            interrupt()
            lastHeard = .now
        }
    }

    var tally: Watch.Tally {
        var tally = evaluator.schedule.tally
        tally.overtaken += overtaken + passed - (pending == nil ? 0 : 1)
        tally.lost += dropped
        return tally
    }

    private var window: SlidingWindow<Frame>
    private var evaluator: RuleEvaluator
    private var latestTime = -Double.infinity
    private var frameSizes: [Box: PixelSize] = [:]
    /// The newest full window that has not been looked at.
    private var pending: Watch.Window?
    /// Windows completed since the last look began.
    private var passed = 0
    /// The looks that never reached the evaluator, or were taken from it.
    private var overtaken = 0, dropped = 0
    /// The one that is under way.
    private var look: Task<Void, Never>?
    private var updates: [Watch.Update] = []
    private var lastHeard = ContinuousClock.now
    private var isOffline = false
    private var isBlind = false
    private var isFinished = false
    private var failure: (any Error)?

    init(window: SlidingWindow<Frame>, evaluator: RuleEvaluator) {
        self.window = window
        self.evaluator = evaluator
    }

    /// Notes that the source is alive, and gives the crops that the model is expected to see of its
    /// frame of this time, or `nil` if the frame is not needed at all.
    mutating func offer(_ time: Double) throws -> Set<Box>? {
        guard !isPaused, !isFinished else { return nil }
        // A straggler is only dropped, but a clock that started again would silence the watch.
        guard time > latestTime - 1 else {
            throw D3Error(
                .media,
                "time went back from \(latestTime) to \(time); push frames in order, and make a "
                    + "new Watch for a new recording")
        }
        latestTime = max(latestTime, time)
        if isOffline { updates.append(.online) }
        (isOffline, lastHeard) = (false, .now)
        return window.wants(time) ? evaluator.crops(expectedAt: time, slowdown: slowdown) : nil
    }

    mutating func add(_ frame: Frame, at time: Double) {
        guard !isPaused, !isFinished else { return }
        if frame.sizes != frameSizes { window.clear() }  // One video cannot hold two sizes.
        frameSizes = frame.sizes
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
        updates.append(.offline)
        return timeout
    }

    mutating func nextStep(starting start: (Watch.Window, RuleEvaluator) -> Task<Void, Never>)
        throws -> Step
    {
        if !updates.isEmpty { return .report(updates.removeFirst()) }
        if look == nil, let full = pending {
            overtaken += passed - 1
            (pending, passed, look) = (nil, 0, start(full, evaluator))
        }
        if let look { return .awaitLook(look) }
        if let error = failure {
            failure = nil
            throw error
        }
        return isFinished ? .stop : .wait
    }

    mutating func finishLook(
        _ outcome: RuleEvaluator.Outcome, by evaluator: RuleEvaluator, outlivingErrors: Bool
    ) {
        (self.evaluator, look) = (evaluator, nil)
        switch outcome {
        case .unasked:
            break
        case .answered(let news):
            updates += (isBlind ? [.sighted] : []) + news
            isBlind = false
        case .failed(let error):
            // A rule that has never fitted the model will not come to fit it.
            let kind = (error as? D3Error)?.kind
            let isMistake = (kind == .request || kind == .limit) && tally.made == 0
            guard outlivingErrors, !isMistake else { return fail(with: error) }
            if !isBlind { updates.append(.blind(reason: "\(error)")) }
            isBlind = true
        }
    }

    mutating func dropLook() {
        look = nil
        dropped += 1
    }

    mutating func finish(throwing error: (any Error)?) {
        if !isFinished { (isFinished, failure) = (true, error) }
    }

    private mutating func fail(with error: any Error) {
        (isFinished, failure) = (true, error)
        interrupt()
    }

    /// Forgets the frames so far, and with them any look that is under way.
    private mutating func interrupt() {
        window.clear()
        look?.cancel()
        (overtaken, dropped) = (tally.overtaken, dropped + (pending == nil ? 0 : 1))
        (pending, passed) = (nil, 0)
        evaluator.interrupt()
    }
}
