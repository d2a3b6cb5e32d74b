/// One of a bundle's graphs, by the size of its bucket.
package enum Graph: Hashable, Sendable, CustomStringConvertible {
    case text(tokens: Int)
    case vision(patches: Int)

    /// The name of its file, less the extension.
    package var description: String {
        switch self {
        case .text(let tokens): "d3_E\(tokens)"
        case .vision(let patches): "vision_P\(patches)"
        }
    }

    /// The name of its only output.
    package var output: String { isText ? "final" : "tokens" }

    var isText: Bool { if case .text = self { true } else { false } }
}

/// All that the engine asks of Core ML: tensors in, a tensor out. It makes one call at a time.
package protocol GraphRunner: Sendable {
    /// Runs a graph, loading it first if need be, and returns its output.
    func run(_ graph: Graph, inputs: [String: Tensor]) async throws -> Tensor

    /// Releases a graph's memory until it is next run.
    func unload(_ graph: Graph) async
}
