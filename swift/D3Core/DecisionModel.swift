import Foundation

/// A Decision 3.0 model, which answers typed questions about text, images and video.
///
///     import D3CoreML
///
///     let model = try await DecisionModel(contentsOf: folder)
///     let response = try await model.ask(["ball": .noul("Is there a ball?")], images: [photo])
///     let probability = response["ball"]?.noul
///
/// It may be used from any task. Requests are prepared in parallel, and run one at a time.
public final class DecisionModel: Sendable {
    /// How a model treats its requests.
    public struct Options: Sendable {
        /// The most pixels of each image and video frame; fewer are faster. Images are in any
        /// case scaled down to fit the bundle's largest vision graph.
        public var maxPixels: Int?
        public var limits = Limits()
        /// Whether to keep only one text graph and one vision graph in memory. It is on for iOS.
        public var savesMemory: Bool
        /// A tokenizer to use in place of the package's. It is compared with that one at load.
        public var tokenizer: (any TextTokenizer)?

        public init(maxPixels: Int? = nil) {
            self.maxPixels = maxPixels
            #if os(iOS)
                savesMemory = true
            #else
                savesMemory = false
            #endif
        }
    }

    /// The model's name, such as "d3-edge".
    public let name: String
    /// The rules that the bundle was converted for, to give to a ``Watch``. Others have none.
    public let rules: Keyed<Rule>

    let limits: Limits
    fileprivate let maxPixels: Int?
    fileprivate let capacity: (tokens: Int, patches: Int)
    private let builder: PromptBuilder
    private let engine: Engine

    package init(bundle: ModelBundle, backend: any Backend, options: Options) throws {
        try Grid.check(maxPixels: options.maxPixels)
        (name, capacity) = (bundle.config.name, backend.capacity)
        rules = bundle.config.rules
        (limits, maxPixels) = (options.limits, options.maxPixels)
        builder = try PromptBuilder(bundle: bundle, tokenizer: options.tokenizer, limits: limits)
        engine = try Engine(backend: backend, bundle: bundle)
    }

    /// Answers each question about the state and the media, with a probability for every option.
    ///
    /// Without ``prewarm(progress:)``, the first request to need a graph waits for it to compile and load.
    ///
    /// - Parameters:
    ///   - questions: The questions by id. An id is only a label; the model never sees it.
    ///   - state: What the questions are about, as text or any other JSON.
    ///   - images: Images that every question sees.
    ///   - videos: Videos that every question sees, after the images.
    /// - Throws: ``D3Error`` if any part of the request is invalid, or `CancellationError`.
    public func ask(
        _ questions: Keyed<Question>, state: JSON = nil, images: [RGBImage] = [],
        videos: [Video] = []
    ) async throws -> Response {
        let shapes = try MediaShape.all(
            images: images.map(\.size),
            videos: videos.map { ($0.frames.map(\.size), $0.timestamps) },
            maxPixels: maxPixels, maxPatches: capacity.patches)
        let prompts = try builder.prompts(for: questions, state: state, media: shapes)
        try prompts.checkLengths(
            atMost: capacity.tokens,
            "of this bundle's largest text graph; shorten the request, lower maxPixels, or convert "
                + "the model with larger --text-buckets")
        let frames = images.map { [$0] } + videos.map(\.frames)
        let pairs = zip(shapes, frames).flatMap { $0.pairs(from: $1) }
        return Response(
            model: name,
            answers: try await engine.answers(to: prompts, pairs: pairs),
            inputTokens: prompts.tokens)
    }

    /// Answers each question about a text and the media.
    public func ask(
        _ questions: Keyed<Question>, state: String, images: [RGBImage] = [], videos: [Video] = []
    ) async throws -> Response {
        try await ask(questions, state: JSON.string(state), images: images, videos: videos)
    }

    /// Compiles, loads and checks every graph now, so that no request has to. Requests wait for it.
    /// With `savesMemory`, only the smallest text and vision graphs stay loaded. The checks run
    /// the graphs, so on iOS call it in the foreground.
    ///
    /// - Parameter progress: Called from any thread, at the start and after each graph.
    /// - Throws: ``D3Error`` for an unusable graph, or `CancellationError`. Either way the graphs
    ///   that are ready stay so.
    public func prewarm(progress: @escaping @Sendable (LoadProgress) -> Void = { _ in })
        async throws
    {
        try await engine.prewarm(progress: progress)
    }

    /// Releases the graphs and the cached frames, as on a memory warning. The model still answers,
    /// and loads again what it needs.
    public func unload() async {
        await engine.unload()
    }
}

extension DecisionMaker {
    /// The size at which to keep a video's frames so that `ask` has nothing left to resize.
    /// Resizing twice would give other pixels than once.
    func frameSize(for size: PixelSize, count: Int, maxPixels cap: Int) throws -> PixelSize {
        let model = self as? DecisionModel
        return try MediaShape.all(
            images: [], videos: [(Array(repeating: size, count: count), nil)],
            maxPixels: min(cap, model?.maxPixels ?? cap),
            maxPatches: model?.capacity.patches ?? .max)[0].grid.size
    }
}

/// The largest request that a model accepts. Nothing is ever truncated to fit.
public struct Limits: Hashable, Sendable {
    /// Tokens in one prompt. A bundle's largest text graph usually sets a lower limit.
    public var promptTokens = 32_768
    /// Questions in one request.
    public var questions = 512
    /// Images in one request.
    public var pictures = 64
    /// Tokens in all the videos of one request.
    public var videoTokens = 16_384

    public init() {}

    /// Refuses `found` things if the limit called `name` allows fewer.
    static func check(_ found: Int, _ things: String, atMost limit: Int, name: String) throws {
        guard found > limit else { return }
        throw D3Error(
            .limit, "\(found) \(things) are over the limit of \(limit); raise Limits.\(name)")
    }
}
