import Synchronization

/// Turns frames into steady events: push frames in from a camera, and read the updates.
///
///     let watch = try Watch(model, rules: ["door": Rule("Is someone at the door?")])
///     for try await case .start(let rule, _, _) in watch.updates() { print(rule, "started") }
///
/// The model runs only while something reads, and always on the newest window. A slow model or a
/// slow reader therefore skips looks, and never falls behind. A watch has one reader at a time.
///
/// Iterating over the watch itself reports every look, so it asks at every look, and it ends at the
/// model's first error.
public final class Watch: AsyncSequence, Sendable {
    public typealias Element = Event
    typealias Window = FrameWindow<Frame>

    let sampler: Sampler
    private let state: Mutex<WatchState>

    /// - Throws: ``D3Error`` naming the rule or the option that is invalid.
    public convenience init(
        _ model: DecisionModel, rules: Keyed<Rule>, options: Options = Options()
    ) throws {
        try self.init(model as any DecisionMaker, rules: rules, options: options)
    }

    /// A watch on anything that answers questions, such as a ``ScriptedModel``.
    public init(_ model: any DecisionMaker, rules: Keyed<Rule>, options: Options = Options()) throws
    {
        try options.check()
        let evaluator = try RuleEvaluator(model, rules: rules, options: options)
        let window = try SlidingWindow<Frame>(
            seconds: options.window, step: options.step, rate: options.rate)
        sampler = try Sampler(
            model, crops: evaluator.crops, windowLength: window.length, options: options)
        state = Mutex(WatchState(window: window, evaluator: evaluator))
        guard let timeout = options.timeout else { return }
        Task { [weak self] in
            while let wait = self?.update({ $0.checkSilence(timeout: .seconds(timeout)) }) {
                try await Task.sleep(for: wait)
            }
        }
    }

    /// Offers a frame, from any thread. Most are not needed, and those are never evaluated.
    ///
    /// - Parameters:
    ///   - frame: The image. A change of its shape starts the window again.
    ///   - time: When it was taken, in seconds from any fixed moment. Frames must come in order.
    public func push(_ frame: @autoclosure () throws -> RGBImage, at time: Double) throws {
        guard abs(time) < 1e12 else {
            throw D3Error(.media, "a frame's time must be a number of seconds, not \(time)")
        }
        guard let expected = try update({ try $0.offer(time) }) else { return }
        let kept = try sampler.take(frame(), at: time, expecting: expected)
        update { $0.add(kept, at: time) }
    }

    /// The looks that have been due so far, and how many of them each means has saved.
    public var tally: Tally { state.withLock { $0.tally } }

    /// The newest frame as the motion gate sees it: red where it moved, blue where it is restless,
    /// and dark where it is ignored. It is drawn on each call, and `nil` without `skipStill`.
    public func gateView() -> RGBImage? { sampler.gateView() }

    /// While this is set, frames are ignored and the model is left alone. Set it whenever the app
    /// is not active, since iOS refuses GPU work in the background. Rules that are active stay so.
    public var isPaused: Bool {
        get { state.withLock { $0.isPaused } }
        set { update { $0.isPaused = newValue } }
    }

    /// The model takes one look in this many. `CameraFeed` raises it when the device is hot.
    public var slowdown: Int {
        get { state.withLock { $0.slowdown } }
        set { update { $0.slowdown = newValue } }
    }

    /// Ends the sequence once the newest window has been looked at, with `error` if there is one.
    public func finish(throwing error: (any Error)? = nil) {
        update { $0.finish(throwing: error) }
    }

    /// The rules' starts and ends, from only the looks that can change a rule. They are the same as
    /// those of asking at every look. A failed look is reported as `.blind`, and the watch goes on.
    ///
    /// - Parameter askingEveryLook: Ask every rule that is due at every look, as for a live meter.
    public func updates(askingEveryLook: Bool = false) -> Updates {
        Updates(watch: self, isEager: askingEveryLook, outlivesErrors: true)
    }

    /// Starts reading every look. Any earlier iteration comes to an end.
    public func makeAsyncIterator() -> AsyncIterator {
        let updates = Updates(watch: self, isEager: true, outlivesErrors: false)
        return AsyncIterator(updates: updates.makeAsyncIterator())
    }

    /// Runs the model as it is asked for events.
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate var updates: Updates.AsyncIterator

        public mutating func next() async throws -> Event? {
            while let update = try await updates.next() {
                if let event = Event(update) { return event }
            }
            return nil
        }
    }

    /// Changes the state, and wakes the reader to see what has changed.
    private func update<T: Sendable>(_ change: (inout WatchState) throws -> T) rethrows -> T {
        let (result, bell) = try state.withLock { (try change(&$0), $0.bell) }
        bell?.yield()
        return result
    }
}

extension Watch {
    /// The sequence that ``Watch/updates(askingEveryLook:)`` gives.
    public struct Updates: AsyncSequence, Sendable {
        fileprivate let watch: Watch
        fileprivate let isEager: Bool
        fileprivate let outlivesErrors: Bool

        /// Starts reading. Any earlier iteration comes to an end.
        public func makeAsyncIterator() -> AsyncIterator {
            let (changes, bell) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
            watch.state.withLock {
                $0.bell?.finish()
                $0.bell = bell
            }
            return AsyncIterator(updates: self, changes: changes.makeAsyncIterator())
        }

        /// Runs the model as it is asked for updates.
        public struct AsyncIterator: AsyncIteratorProtocol {
            fileprivate let updates: Updates
            fileprivate var changes: AsyncStream<Void>.Iterator

            public mutating func next() async throws -> Update? {
                while !Task.isCancelled {
                    switch try updates.nextStep() {
                    case .report(let update):
                        return update
                    case .awaitLook(let look):
                        await withTaskCancellationHandler {
                            await look.value
                        } onCancel: {
                            look.cancel()
                        }
                    case .wait:
                        guard await changes.next() != nil else { return nil }
                    case .stop:
                        return nil
                    }
                }
                return nil
            }
        }

        private func nextStep() throws -> WatchState.Step {
            try watch.state.withLock { try $0.nextStep(starting: look) }
        }

        /// A look works on a copy of the evaluator, so one that is interrupted leaves no trace.
        private func look(at window: Window, with evaluator: RuleEvaluator) -> Task<Void, Never> {
            Task {
                var evaluator = evaluator
                let outcome = await evaluator.look(at: window, eagerly: isEager)
                watch.update {
                    // Even its error is dropped: that may be iOS refusing the GPU.
                    guard !Task.isCancelled else { return $0.dropLook() }
                    $0.finishLook(outcome, by: evaluator, outlivingErrors: outlivesErrors)
                }
            }
        }
    }
}
