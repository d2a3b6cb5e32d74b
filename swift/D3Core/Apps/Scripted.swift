import Synchronization

/// A model that says what it is told to, for previews and tests. It refuses the questions that a
/// real one would.
///
///     let model = ScriptedModel(["door": [Answer(noul: 0.1), Answer(noul: 0.9)]])
///
/// A scripted choice or score may leave options out, which then have no probability.
public final class ScriptedModel: DecisionMaker {
    private let script: @Sendable (String, DecisionRequest) async throws -> Answer

    /// Calls `script` with the id of each question. It may wait, or throw.
    public init(
        _ script: @escaping @Sendable (_ id: String, DecisionRequest) async throws -> Answer
    ) {
        self.script = script
    }

    /// Gives each id's answers in turn, and then keeps giving the last.
    public convenience init(_ answers: Keyed<[Answer]>) {
        let remaining = Mutex(answers)
        self.init { id, _ in
            try remaining.withLock { remaining in
                guard let answers = remaining[id], let next = answers.first else {
                    throw D3Error(.request, "the script has no answer for \(id.quoted)")
                }
                if answers.count > 1 { remaining[id] = Array(answers.dropFirst()) }
                return next
            }
        }
    }

    public func answer(_ request: DecisionRequest) async throws -> Response {
        try request.state.check(as: "state")
        var answers: Keyed<Answer> = [:]
        for (id, question) in try request.questions.checked(within: Limits()) {
            try Task.checkCancellation()
            let scripted = try await script(id, request)
            answers[id] = try naming("question \(id.quoted)") { try scripted.fitted(to: question) }
        }
        return Response(model: "scripted", answers: answers)
    }
}

/// A camera that shows the same frames over and over, for previews, tests and the simulator.
public actor ScriptedCamera: FrameSource {
    private let frames: [RGBImage]
    private let interval: Duration
    private var shown = 0
    private var playing: Task<Void, any Error>?

    /// The frames are stamped half a second apart. A shorter `interval` plays them faster.
    public init(_ frames: [RGBImage], interval: Duration = .milliseconds(500)) {
        (self.frames, self.interval) = (frames, interval)
    }

    public func start(feeding watch: Watch) throws {
        guard !frames.isEmpty else { throw D3Error(.media, "the scripted camera has no frames") }
        playing?.cancel()
        playing = Task {
            while !Task.isCancelled {
                do {
                    try watch.push(frames[shown % frames.count], at: Double(shown) / 2)
                } catch {
                    return watch.finish(throwing: error)
                }
                shown += 1
                try await Task.sleep(for: interval)
            }
        }
    }

    public func stop() {
        playing?.cancel()
    }
}
