/// What answers questions: a ``DecisionModel``, a ``ScriptedModel``, or a type of your own. Code
/// that takes one can be previewed and tested without a bundle. Only `answer(_:)` is required.
public protocol DecisionMaker: Sendable {
    /// An answer to each question, with a probability for each of its options, in their order.
    func answer(_ request: DecisionRequest) async throws -> Response
    /// Does now the slow work that the first request would wait for.
    func prewarm(progress: @escaping @Sendable (LoadProgress) -> Void) async throws
    /// Releases memory until it is next needed.
    func unload() async
}

/// The arguments of `ask`, as one value.
public struct DecisionRequest: Sendable {
    public var questions: Keyed<Question>
    public var state: JSON
    public var images: [RGBImage]
    public var videos: [Video]

    public init(
        _ questions: Keyed<Question>, state: JSON = nil, images: [RGBImage] = [],
        videos: [Video] = []
    ) {
        (self.questions, self.state, self.images, self.videos) = (questions, state, images, videos)
    }
}

extension DecisionMaker {
    public func prewarm(progress: @escaping @Sendable (LoadProgress) -> Void) async throws {}
    public func unload() async {}

    /// Answers each question about the state and the media.
    public func ask(
        _ questions: Keyed<Question>, state: JSON = nil, images: [RGBImage] = [],
        videos: [Video] = []
    ) async throws -> Response {
        try await answer(DecisionRequest(questions, state: state, images: images, videos: videos))
    }

    /// Answers each question about a text and the media.
    public func ask(
        _ questions: Keyed<Question>, state: String, images: [RGBImage] = [], videos: [Video] = []
    ) async throws -> Response {
        try await ask(questions, state: JSON.string(state), images: images, videos: videos)
    }

    // Disfavoured so that a literal without variables stays `JSON`, where [1, 2.5] keeps its 1.
    /// Answers each question about a literal with variables, such as `["order": number]`.
    @_disfavoredOverload
    public func ask(
        _ questions: Keyed<Question>, state: KeyValuePairs<String, any JSONConvertible>,
        images: [RGBImage] = [], videos: [Video] = [],
        isolation: isolated (any Actor)? = #isolation
    ) async throws -> Response {
        try await ask(questions, state: JSON(state), images: images, videos: videos)
    }

    // Under the label `state`, this would take a literal for a `Dictionary`, and lose its order.
    /// Answers each question with any value as the state, as ``JSON/init(encoding:)`` writes it.
    public func ask(
        _ questions: Keyed<Question>, about state: some Encodable, images: [RGBImage] = [],
        videos: [Video] = [], isolation: isolated (any Actor)? = #isolation
    ) async throws -> Response {
        try await ask(questions, state: JSON(encoding: state), images: images, videos: videos)
    }
}

extension DecisionModel: DecisionMaker {
    public func answer(_ request: DecisionRequest) async throws -> Response {
        try await ask(
            request.questions, state: request.state, images: request.images, videos: request.videos)
    }
}

/// How far a model is from being ready.
public struct LoadProgress: Sendable, Equatable, CustomStringConvertible {
    public enum Stage: Sendable {
        /// Counted in bytes.
        case downloading
        /// Compiling, loading and checking, counted in graphs. The first time can take minutes.
        case preparing
    }

    public let stage: Stage
    public let completed: Int
    public let total: Int

    public init(_ stage: Stage, completed: Int, total: Int) {
        (self.stage, self.completed, self.total) = (stage, completed, total)
    }

    /// Of this stage, from 0 to 1.
    public var fraction: Double { total > 0 ? Double(completed) / Double(total) : 0 }

    public var description: String {
        switch stage {
        case .downloading: "Downloading the model: \(completed.megabytes) of \(total.megabytes)"
        case .preparing: "Preparing the model; the first time, this can take minutes"
        }
    }
}

extension Int {
    var megabytes: String { "\(Int((Double(self) / 1e6).rounded(.up))) MB" }
}
