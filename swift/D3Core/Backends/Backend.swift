/// The network: frame pairs and prompts in, hidden states out. It is given one call at a time.
package protocol Backend: Sendable {
    /// The longest prompt and the largest frame pair that it may be given.
    var capacity: (tokens: Int, patches: Int) { get }

    /// The vision tokens of each pair.
    func encode(_ pairs: [FramePair]) async throws -> [[Float]]
    /// Each prompt's last hidden state, by its suffix. `features` is what `encode` gave.
    func forward(_ prompts: Prompts, features: [[Float]]) async throws -> [[Int]: [Float]]
    /// Does now the compiling and loading that later calls would wait for.
    func prewarm(progress: @Sendable (LoadProgress) -> Void) async throws
    /// Releases its memory until it is next needed.
    func unload() async
}

/// One of a bundle's graphs, by the size of its bucket.
package enum Graph: Hashable, Sendable, CustomStringConvertible {
    case text(tokens: Int)
    case look(tokens: Int, questions: Int)
    case vision(patches: Int)

    /// The name of its file, less the extension.
    package var description: String {
        switch self {
        case .text(let tokens): "d3_E\(tokens)"
        case .look(let tokens, _): "look_E\(tokens)"
        case .vision(let patches): "vision_P\(patches)"
        }
    }

    /// The name of its only output.
    package var output: String { isText ? "final" : "tokens" }
    /// How many hidden states that output holds.
    package var rows: Int {
        switch self {
        case .text: 1
        case .look(_, let questions): questions
        case .vision(let patches): patches / 4
        }
    }

    var isText: Bool { if case .vision = self { false } else { true } }
}

/// All that ``GraphBackend`` asks of Core ML. It makes one call at a time.
package protocol GraphRunner: Sendable {
    /// Brings a graph into memory, compiling it first if need be.
    func load(_ graph: Graph) async throws
    /// Runs a loaded graph, and returns its output.
    func run(_ graph: Graph, inputs: [String: Tensor]) async throws -> Tensor
    func unload(_ graph: Graph) async
}
