import Synchronization

/// Turns frames into steady events: push frames in from a camera, and iterate over the watch.
///
///     let watch = try Watch(model, rules: ["door": Rule("Is someone at the door?")])
///     for try await case .start(let rule, _, _) in watch { print(rule, "started") }
///
/// The model runs only while something iterates, and always on the newest window. A slow model or
/// a slow reader therefore skips looks, and never falls behind. A watch has one reader at a time.
public final class Watch: AsyncSequence, Sendable {
    public typealias Element = Event
    typealias Window = FrameWindow<RGBImage>

    private let model: DecisionModel
    private let questions: Keyed<Question>
    private let options: Options
    private let state: Mutex<WatchState>

    /// - Throws: ``D3Error`` naming the rule or the option that is invalid.
    public init(_ model: DecisionModel, rules: Keyed<Rule>, options: Options = Options()) throws {
        try options.check()
        let evaluator = try RuleEvaluator(rules)
        questions = rules.mapValues(\.question)
        _ = try questions.checked(within: model.limits)
        let window = try SlidingWindow<RGBImage>(
            seconds: options.window, step: options.step, rate: options.rate)
        (self.model, self.options) = (model, options)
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
        guard let length = try update({ try $0.offer(time) ? $0.window.length : nil }) else {
            return
        }
        let image = try frame().cropped(to: options.crop)
        let size = try model.frameSize(
            for: image.size, count: length, maxPixels: options.maxPixels)
        let fitted = image.resized(to: size)
        update { $0.add(fitted, at: time) }
    }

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

    /// Starts reading. Any earlier iteration comes to an end.
    public func makeAsyncIterator() -> AsyncIterator {
        let (changes, bell) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        state.withLock {
            $0.bell?.finish()
            $0.bell = bell
        }
        return AsyncIterator(watch: self, changes: changes.makeAsyncIterator())
    }

    /// Runs the model as it is asked for events.
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate let watch: Watch
        fileprivate var changes: AsyncStream<Void>.Iterator

        public mutating func next() async throws -> Event? {
            while !Task.isCancelled {
                switch try watch.state.withLock({ try $0.nextStep(starting: watch.look) }) {
                case .report(let event):
                    return event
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

    private func look(at window: Window) -> Task<Void, Never> {
        // Labelled from the window's start, as a clip is, so the hour of day changes no answer.
        let times = window.frames.indices.map { Double($0) / options.rate }
        let video = Video(frames: window.frames, timestamps: times)
        return Task {
            // Whatever comes of an interrupted look is dropped: it may be iOS refusing the GPU.
            do {
                let answers = try await model.ask(questions, videos: [video]).answers
                update { if !Task.isCancelled { $0.evaluate(window, by: answers) } }
            } catch {
                update { if !Task.isCancelled { $0.fail(with: error) } }
            }
        }
    }

    /// Changes the state, and wakes the reader to see what has changed.
    private func update<T: Sendable>(_ change: (inout WatchState) throws -> T) rethrows -> T {
        let (result, bell) = try state.withLock { (try change(&$0), $0.bell) }
        bell?.yield()
        return result
    }
}
