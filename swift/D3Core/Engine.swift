import Foundation

/// Runs prompts through a bundle's graphs, one request at a time.
actor Engine {
    private let config: BundleConfig
    private let runner: any GraphRunner
    private let savesMemory: Bool
    private let embeddings: Embeddings
    private let vision: VisionInputs
    private let readout: Readout

    private var cache = PairCache()
    /// The graphs that are in memory and have passed the bundle's reference.
    private var loaded: Set<Graph> = []
    private var isBusy = false
    private var waiting: [CheckedContinuation<Void, Never>] = []

    init(bundle: ModelBundle, runner: any GraphRunner, savesMemory: Bool) throws {
        config = bundle.config
        self.runner = runner
        self.savesMemory = savesMemory
        embeddings = try Embeddings(of: bundle)
        vision = try VisionInputs(of: bundle)
        readout = try Readout(of: bundle)
    }

    /// Each prompt and each pair must fit the largest bucket of its kind.
    func answers(to prompts: Prompts, pairs: [FramePair]) async throws -> Keyed<Answer> {
        await takeTurn()
        defer { endTurn() }
        let features = try await features(of: pairs)

        let suffixes = prompts.questions.values.map(\.suffix)
        let longest = suffixes.map(\.count).max() ?? 0
        let byBucket = Dictionary(grouping: suffixes) { suffix in
            // With one text graph in memory, a second bucket would cost a reload at every request.
            let length = prompts.prefix.ids.count + (savesMemory ? longest : suffix.count)
            return config.textBuckets.first { $0 >= length } ?? length
        }
        var states: [[Int]: [Float]] = [:]
        for (bucket, suffixes) in byBucket.sorted(by: { $0.key < $1.key }) {
            try await load(.text(tokens: bucket))
            let text = textInputs(prompts.prefix, features, bucket)
            for suffix in suffixes where states[suffix] == nil {
                states[suffix] = try await run(.text(tokens: bucket), text.inputs(suffix: suffix))
            }
        }
        return try prompts.questions.mapPairs { id, asked in
            try naming("question \(id.quoted)") {
                try readout.answer(asked.question, from: states[asked.suffix, default: []])
            }
        }
    }

    func unload() async {
        await takeTurn()
        defer { endTurn() }
        cache = PairCache()
        await unload(loaded)
    }

    private func features(of pairs: [FramePair]) async throws -> [[Float]] {
        var features = pairs.map { cache.tokens(of: $0) ?? [] }
        var new: [FramePair] = []
        for (pair, tokens) in zip(pairs, features) where tokens.isEmpty && !new.contains(pair) {
            new.append(pair)
        }
        let calls = VisionCall.plan(
            sizes: new.map(\.grid.patches), buckets: config.visionBuckets,
            towerWidth: config.tower.width)
        for call in calls {
            try await load(.vision(patches: call.bucket))
            let group = call.pairs.map { new[$0] }
            let inputs = vision.inputs(for: group.map(\.grid), bucket: call.bucket) {
                group[$0].writePatches(to: $1)
            }
            var output = try await run(.vision(patches: call.bucket), inputs)[...]
            for pair in group {
                let tokens = Array(output.prefix(pair.grid.tokens * config.hiddenSize))
                output = output.dropFirst(tokens.count)
                cache.insert(tokens, for: pair)
                for index in pairs.indices where pairs[index] == pair { features[index] = tokens }
            }
        }
        return features
    }

    private func textInputs(_ prefix: Prefix, _ features: [[Float]], _ bucket: Int)
        -> TextInputs
    {
        TextInputs(
            prefix, features: features, bucket: bucket, embeddings: embeddings, config: config)
    }

    private func run(_ graph: Graph, _ inputs: [String: Tensor]) async throws -> [Float] {
        try Task.checkCancellation()
        let output = try await runner.run(graph, inputs: inputs)
        let rows = if case .vision(let patches) = graph { patches / 4 } else { 1 }
        guard output.shape.reduce(1, *) == rows * config.hiddenSize else {
            throw D3Error(
                .graph,
                "\(graph) gives \(graph.output) the shape \(output.shape), not \(rows) x "
                    + "\(config.hiddenSize); convert the model again")
        }
        return output.floats
    }

    // MARK: Loading

    private func load(_ graph: Graph) async throws {
        guard !loaded.contains(graph) else { return }
        if savesMemory { await unload(loaded.filter { $0.isText == graph.isText }) }
        do {
            if let reference = config.reference { try await check(graph, against: reference) }
            loaded.insert(graph)
        } catch {
            await runner.unload(graph)
            throw error
        }
    }

    private func check(_ graph: Graph, against reference: Reference) async throws {
        switch graph {
        case .text(let bucket):
            let inputs = textInputs(Prefix(), [], bucket).inputs(suffix: reference.ids)
            try reference.text.check(try await run(graph, inputs), from: graph)
        case .vision(let bucket):
            let (grid, values) = (reference.grid, reference.patchValues)
            let inputs = vision.inputs(for: [grid], bucket: bucket) { _, patches in
                for index in 0..<grid.patches * FramePair.patchValues {
                    patches[index] = values[index % values.count]
                }
            }
            let tokens = try await run(graph, inputs).prefix(grid.tokens * config.hiddenSize)
            try reference.vision.check(tokens, from: graph)
        }
    }

    private func unload(_ graphs: Set<Graph>) async {
        loaded.subtract(graphs)
        for graph in graphs { await runner.unload(graph) }
    }

    // MARK: Taking turns

    // An actor lets other calls in at every `await`, so it does not keep requests apart by itself.

    private func takeTurn() async {
        if isBusy { await withCheckedContinuation { waiting.append($0) } }
        isBusy = true
    }

    private func endTurn() {
        if waiting.isEmpty { isBusy = false } else { waiting.removeFirst().resume() }
    }
}

/// Vision tokens of recent frame pairs, so that a moving window encodes only what is new.
///
/// Pairs are found by comparing their pixels. That cannot collide, and it is quicker than hashing
/// them, since different frames nearly always differ within a few bytes.
struct PairCache {
    private static let maxEntries = 64

    private let maxBytes: Int
    /// The most recently used comes last.
    private var entries: [(pair: FramePair, tokens: [Float])] = []

    init(maxBytes: Int = 32 << 20) {
        self.maxBytes = maxBytes
    }

    mutating func tokens(of pair: FramePair) -> [Float]? {
        guard let index = entries.lastIndex(where: { $0.pair == pair }) else { return nil }
        let entry = entries.remove(at: index)
        entries.append(entry)
        return entry.tokens
    }

    mutating func insert(_ tokens: [Float], for pair: FramePair) {
        entries.append((pair, tokens))
        while entries.count > Self.maxEntries || bytes > maxBytes { entries.removeFirst() }
    }

    private var bytes: Int {
        entries.reduce(0) { $0 + 2 * $1.pair.first.rgb.count + 4 * $1.tokens.count }
    }
}

/// From a prompt's last hidden state to its answer.
struct Readout: Sendable {
    private let weights: [Float]
    private let temperature: Double

    init(of bundle: ModelBundle) throws {
        temperature = bundle.config.temperature
        weights = try bundle.floats(
            "readout.f32", rows: CheckedQuestion.maxOptions, columns: bundle.config.hiddenSize)
    }

    func answer(_ question: CheckedQuestion, from state: [Float]) throws -> Answer {
        let logits = question.options.indices.map { option in
            zip(weights[(option * state.count)...], state).reduce(0) { sum, pair in
                sum + Double(pair.0) * Double(pair.1)
            }
        }
        guard logits.allSatisfy(\.isFinite), let peak = logits.max() else {
            throw D3Error(
                .graph,
                "the model's output is not finite; try other compute units, or convert it with "
                    + "--weights fp32")
        }
        let odds = logits.map { exp(($0 - peak) / temperature) }
        let total = odds.reduce(0, +)
        return Answer(
            kind: question.kind,
            probabilities: Keyed(zip(question.options.keys, odds.map { $0 / total })),
            legend: question.legend)
    }
}
