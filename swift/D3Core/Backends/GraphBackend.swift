/// Runs a bundle's graphs, whose shapes are fixed. It pads work to their buckets, loads each when
/// it is needed, and holds it to the bundle's reference before trusting it.
package actor GraphBackend: Backend {
    package nonisolated let capacity: (tokens: Int, patches: Int)

    private let config: BundleConfig
    private let runner: any GraphRunner
    private let savesMemory: Bool
    private let embeddings: Embeddings
    private let vision: VisionInputs
    /// The graphs that are in memory and have passed the reference.
    private var loaded: Set<Graph> = []

    package init(bundle: ModelBundle, runner: any GraphRunner, savesMemory: Bool) throws {
        try bundle.checkGraphs()
        (config, self.runner, self.savesMemory) = (bundle.config, runner, savesMemory)
        let tokens = config.look?.tokens ?? config.textBuckets.reduce(0, max)
        capacity = (tokens, config.visionBuckets.reduce(0, max))
        embeddings = try Embeddings(of: bundle)
        vision = try VisionInputs(of: bundle)
    }

    package func encode(_ pairs: [FramePair]) async throws -> [[Float]] {
        var features = [[Float]](repeating: [], count: pairs.count)
        let calls = VisionCall.plan(
            sizes: pairs.map(\.grid.patches), buckets: config.visionBuckets,
            towerWidth: config.tower.width)
        for call in calls {
            try await load(.vision(patches: call.bucket))
            let group = call.pairs.map { pairs[$0] }
            let inputs = vision.inputs(for: group.map(\.grid), bucket: call.bucket) {
                group[$0].writePatches(to: $1)
            }
            var output = try await run(.vision(patches: call.bucket), inputs)[...]
            for index in call.pairs {
                features[index] = Array(output.prefix(pairs[index].grid.tokens * config.hiddenSize))
                output = output.dropFirst(features[index].count)
            }
        }
        return features
    }

    package func forward(_ prompts: Prompts, features: [[Float]]) async throws -> [[Int]: [Float]] {
        let suffixes = prompts.questions.values.map(\.suffix)
        if let look = config.look {
            return try await forward(suffixes, with: lookInputs(prompts.prefix, features, look))
        }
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
        return states
    }

    /// The smallest of each kind come last, so they are the ones that `savesMemory` keeps.
    package func prewarm(progress: @Sendable (LoadProgress) -> Void) async throws {
        let graphs = config.graphs
        progress(LoadProgress(.preparing, completed: 0, total: graphs.count))
        for (index, graph) in graphs.reversed().enumerated() {
            try await load(graph)
            progress(LoadProgress(.preparing, completed: index + 1, total: graphs.count))
        }
    }

    package func unload() async {
        await unload(loaded)
    }

    private func forward(_ suffixes: [[Int]], with shared: LookInputs) async throws
        -> [[Int]: [Float]]
    {
        let (graph, width) = (shared.look.graph, config.hiddenSize)
        try await load(graph)
        var seen: Set<[Int]> = []
        var waiting = suffixes.filter { seen.insert($0).inserted }[...]
        var states: [[Int]: [Float]] = [:]
        while !waiting.isEmpty {
            let asked = Array(waiting.prefix(graph.rows))
            let output = try await run(graph, shared.inputs(suffixes: asked))
            for (row, suffix) in asked.enumerated() {
                states[suffix] = Array(output[row * width..<(row + 1) * width])
            }
            waiting = waiting.dropFirst(asked.count)
        }
        return states
    }

    private func lookInputs(_ prefix: Prefix, _ features: [[Float]], _ look: BundleConfig.Look)
        -> LookInputs
    {
        LookInputs(prefix, features: features, look: look, embeddings: embeddings, config: config)
    }

    private func textInputs(_ prefix: Prefix, _ features: [[Float]], _ bucket: Int) -> TextInputs {
        TextInputs(
            prefix, features: features, bucket: bucket, embeddings: embeddings, config: config)
    }

    private func run(_ graph: Graph, _ inputs: [String: Tensor]) async throws -> [Float] {
        try Task.checkCancellation()
        let output = try await runner.run(graph, inputs: inputs)
        guard output.shape.reduce(1, *) == graph.rows * config.hiddenSize else {
            throw D3Error(
                .graph,
                "\(graph) gives \(graph.output) the shape \(output.shape), not \(graph.rows) x "
                    + "\(config.hiddenSize); convert the model again")
        }
        return output.floats
    }

    private func load(_ graph: Graph) async throws {
        guard !loaded.contains(graph) else { return }
        try Task.checkCancellation()
        if savesMemory { await unload(loaded.filter { $0.isText == graph.isText }) }
        try await runner.load(graph)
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
        case .look:
            guard let look = config.look else { return }
            var prefix = Prefix()
            prefix.append(text: reference.ids)
            let inputs = lookInputs(prefix, [], look).inputs(suffixes: reference.suffixes)
            try reference.text.check(try await run(graph, inputs), from: graph, rows: graph.rows)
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
}
