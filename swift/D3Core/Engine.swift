import Foundation

/// Answers prompts on a backend, one request at a time, and remembers recent frame pairs.
actor Engine {
    private let backend: any Backend
    private let readout: Readout
    private var cache = PairCache()
    private var isBusy = false
    private var waiting: [CheckedContinuation<Void, Never>] = []

    init(backend: any Backend, bundle: ModelBundle) throws {
        (self.backend, readout) = (backend, try Readout(of: bundle))
    }

    func answers(to prompts: Prompts, pairs: [FramePair]) async throws -> Keyed<Answer> {
        let states = try await serially {
            try await backend.forward(prompts, features: features(of: pairs))
        }
        return try prompts.questions.mapPairs { id, asked in
            try naming("question \(id.quoted)") {
                try readout.answer(asked.question, from: states[asked.suffix, default: []])
            }
        }
    }

    func prewarm(progress: @Sendable (LoadProgress) -> Void) async throws {
        try await serially { try await backend.prewarm(progress: progress) }
    }

    func unload() async {
        await serially {
            cache = PairCache()
            await backend.unload()
        }
    }

    private func features(of pairs: [FramePair]) async throws -> [[Float]] {
        var features = pairs.map { cache.tokens(of: $0) ?? [] }
        var new: [FramePair] = []
        for (pair, tokens) in zip(pairs, features) where tokens.isEmpty && !new.contains(pair) {
            new.append(pair)
        }
        for (pair, tokens) in zip(new, try await backend.encode(new)) {
            cache.insert(tokens, for: pair)
            for index in pairs.indices where pairs[index] == pair { features[index] = tokens }
        }
        return features
    }

    /// An actor lets other calls in at every `await`, so it does not keep requests apart by itself.
    private func serially<Result>(_ work: () async throws -> Result) async rethrows -> Result {
        if isBusy { await withCheckedContinuation { waiting.append($0) } }
        isBusy = true
        defer { if waiting.isEmpty { isBusy = false } else { waiting.removeFirst().resume() } }
        return try await work()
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
