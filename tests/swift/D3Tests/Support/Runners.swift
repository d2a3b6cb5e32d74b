import Foundation
import Synchronization
import Testing

@testable import D3Core

/// Plays back the calls that Python made. Each is answered once, and only given Python's inputs.
final class Replay: GraphRunner {
    private struct Call {
        let graph: String
        let inputs: Keyed<Tensor>
        let output: Tensor
    }

    let recording: JSON
    private let remaining: Mutex<[Call]>

    init(_ name: String) throws {
        recording = try Fixtures.json(name)
        let calls = try recording[at: "calls"].list.map { call in
            try Call(
                graph: call[at: "graph"].string!,
                inputs: call[at: "inputs"].object!.mapValues { try $0.tensor() },
                output: call[at: "output"].tensor())
        }
        remaining = Mutex(calls)
    }

    var bundle: URL { Fixtures.url(recording[at: "bundle"].string!) }
    var options: DecisionModel.Options { .init(maxPixels: recording["max_pixels"]?.integer) }
    var unusedCalls: [String] { remaining.withLock { $0.map(\.graph) } }

    func model() throws -> DecisionModel {
        try DecisionModel(at: bundle, runner: self, options: options)
    }

    /// Makes the recorded request.
    func ask(_ model: DecisionModel) async throws -> JSON {
        let times = recording["timestamps"]?.array?.map { $0.number! }
        return try await model.ask(
            recording[at: "questions"].questions, state: recording[at: "state"],
            images: recording[at: "images"].list.map { try $0.image() },
            videos: recording[at: "videos"].list.map {
                Video(frames: try $0.list.map { try $0.image() }, timestamps: times)
            }
        ).json
    }

    func output(of graph: String, inputs: [String: Tensor]) throws -> Tensor {
        try remaining.withLock { calls in
            var nearest: [String]?
            for (index, call) in calls.enumerated() where call.graph == graph {
                let differing = Self.differing(inputs, call.inputs)
                if differing.isEmpty { return calls.remove(at: index).output }
                if differing.count < nearest?.count ?? .max { nearest = differing }
            }
            throw D3Error(
                .graph, "Python made no such call to \(graph); differing: \(nearest ?? [])")
        }
    }

    func run(_ graph: Graph, inputs: [String: Tensor]) throws -> Tensor {
        try output(of: graph.description, inputs: inputs)
    }

    func load(_ graph: Graph) {}
    func unload(_ graph: Graph) {}

    private static func differing(_ ours: [String: Tensor], _ theirs: Keyed<Tensor>) -> [String] {
        guard Set(ours.keys) == Set(theirs.keys) else { return Array(ours.keys) }
        // Python's padding has angles of zero, and any finite value is allowed there.
        let tokens = ours["hidden"] == nil ? nil : ours["key_valid"]?.floats.count { $0 == 1 }
        return theirs.keys.filter { name in
            let (a, b) = (ours[name]!, theirs[name]!)
            guard a.shape == b.shape, a.precision == b.precision else { return true }
            if memcmp(a.bytes, b.bytes, a.bytes.count) == 0 { return false }
            let isRotary = name == "cos" || name == "sin"
            let tolerance: Float =
                switch name {
                case "patches": 1.001 / 127.5
                case "pos_embeds": 1e-6
                case "cos", "sin": a.precision == .float16 ? 0x1p-11 : 1e-6
                default: 0
                }
            let compared = isRotary ? (tokens ?? a.shape[0]) * a.shape[1] : .max
            return !zip(a.floats.prefix(compared), b.floats).allSatisfy {
                abs($0 - $1) <= tolerance
            }
                || (isRotary && !a.floats.allSatisfy(\.isFinite))
        }
    }
}

/// Graphs that return one value everywhere, and keep a log. They can be held up.
actor StubRunner: GraphRunner {
    private var value: Float = 0.5
    private var hiddenSize = 64
    private var failure: D3Error?
    private var log: [String] = []
    private var loaded: Set<Graph> = []
    private var isHolding = false
    private var held: CheckedContinuation<Void, Never>?
    private var isBusy = false

    func set(value: Float = 0.5, hiddenSize: Int = 64, failure: D3Error? = nil) {
        (self.value, self.hiddenSize, self.failure) = (value, hiddenSize, failure)
    }

    func takeLog() -> [String] {
        defer { log = [] }
        return log
    }

    /// Holds up the next load or run, starts `work`, and returns once it has got that far.
    func hold<Result>(_ work: @escaping @Sendable () async throws -> Result) async
        -> Task<Result, any Error>
    {
        isHolding = true
        let task = Task(operation: work)
        while held == nil { try? await Task.sleep(for: .milliseconds(1)) }
        return task
    }

    func release() {
        held?.resume()
        held = nil
    }

    func load(_ graph: Graph) async throws {
        #expect(!loaded.contains(graph), "\(graph) is loaded twice")
        try await work("load \(graph)")
        loaded.insert(graph)
    }

    func run(_ graph: Graph, inputs: [String: Tensor]) async throws -> Tensor {
        #expect(loaded.contains(graph), "\(graph) is not loaded")
        try await work(graph.description)
        var output = Tensor([graph.rows, hiddenSize], .float16)
        output.write([Float](repeating: value, count: graph.rows * hiddenSize), at: 0)
        return output
    }

    func unload(_ graph: Graph) {
        #expect(!isBusy, "\(graph) is unloaded during another call")
        loaded.remove(graph)
        log.append("unload \(graph)")
    }

    private func work(_ entry: String) async throws {
        #expect(!isBusy, "two calls overlap")
        isBusy = true
        defer { isBusy = false }
        log.append(entry)
        await Task.yield()
        if isHolding {
            isHolding = false
            await withCheckedContinuation { held = $0 }
        }
        if let failure { throw failure }
    }
}

extension Scratch {
    /// The sample bundle as a published one would be: with no checksums and no reference.
    static func publishedBundle() throws -> Scratch {
        let bundle = try Scratch(copying: "int8")
        try bundle.setConfig("d3_apple", to: nil)
        return bundle
    }

    func model(
        _ runner: any GraphRunner = StubRunner(),
        _ configure: (inout DecisionModel.Options) -> Void = { _ in }
    ) throws -> DecisionModel {
        var options = DecisionModel.Options()
        configure(&options)
        return try DecisionModel(at: url, runner: runner, options: options)
    }
}

extension DecisionModel {
    fileprivate convenience init(at folder: URL, runner: any GraphRunner, options: Options) throws {
        let bundle = try ModelBundle(at: folder)
        let backend = try GraphBackend(
            bundle: bundle, runner: runner, savesMemory: options.savesMemory)
        try self.init(bundle: bundle, backend: backend, options: options)
    }
}
