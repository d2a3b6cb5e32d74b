import D3Core
import Foundation

/// Times the host's own work, in processor seconds, for `scripts/benchmarks/swift_host.py`.
///
/// Arguments: a bundle, a JSON file of questions, and how many looks to time.
@main
struct Benchmark {
    private static let (width, height) = (1280, 720)

    static func main() async throws {
        print(try await figures(CommandLine.arguments))
    }

    private static func figures(_ arguments: [String]) async throws -> JSON {
        let bundle = try ModelBundle(at: URL(filePath: arguments[1]))
        let file = try JSON(parsing: Data(contentsOf: URL(filePath: arguments[2])))
        let rules = (file.object ?? [:]).mapValues { Rule(Question(json: $0), watching: .yes) }

        let tokenizer = try await seconds {
            _ = try PromptBuilder(bundle: bundle, tokenizer: nil, limits: Limits())
        }
        let runner = IdleRunner(hiddenSize: bundle.hiddenSize)
        let backend = try GraphBackend(bundle: bundle, runner: runner, savesMemory: false)
        let model = try DecisionModel(bundle: bundle, backend: backend, options: .init())
        var options = Watch.Options()
        options.timeout = nil  // Going offline would drop a slow look, which is awaited for ever.
        let watch = try Watch(model, rules: rules, options: options)
        let looks = try await time(watch, looks: Int(arguments[3]) ?? 1)
        options.skipStill = 86_400
        let gated = try Watch(model, rules: rules, options: options)
        let still = try await time(gated, stillLooks: looks.count)
        return [
            "tokenizer": .double(tokenizer), "looks": .array(looks.map(JSON.double)),
            "still": .array(still.map(JSON.double)),
        ]
    }

    /// Each look takes two new frames from BGRA buffers, as a camera gives them.
    private static func time(_ watch: Watch, looks: Int) async throws -> [Double] {
        var camera = (0..<width * height * 4).map { _ in UInt8.random(in: 0...255) }
        var events = watch.makeAsyncIterator()
        var frames = 0
        func pushPair() throws {
            for _ in 0..<2 {
                camera.replaceSubrange(
                    0..<4096, with: repeatElement(UInt8(frames % 256), count: 4096))
                try watch.push(image(from: camera), at: Double(frames) / 2)
                frames += 1
            }
        }
        try pushPair()
        var times: [Double] = []
        for _ in 0...looks {
            let time = try await seconds {
                try pushPair()
                while let event = try await events.next() { if case .look = event { break } }
            }
            times.append(time)
        }
        return Array(times.dropFirst())  // The first look encodes both pairs.
    }

    /// The same, for the looks that the motion gate skips once it has learnt the view.
    private static func time(_ watch: Watch, stillLooks: Int) async throws -> [Double] {
        let camera = (0..<width * height * 4).map { _ in UInt8.random(in: 0...255) }
        let reader = Task { for try await _ in watch.updates() {} }
        var times: [Double] = []
        for second in 0... {
            let skipped = watch.tally.still
            let time = try await seconds {
                for half in [0, 0.5] {
                    try watch.push(image(from: camera), at: Double(second) + half)
                }
                while watch.tally.due < second { try await Task.sleep(for: .milliseconds(1)) }
            }
            if watch.tally.still > skipped { times.append(time) }
            if times.count == stillLooks { break }
        }
        watch.finish()
        try await reader.value
        return times
    }

    private static func image(from camera: [UInt8]) throws -> RGBImage {
        try camera.withUnsafeBytes {
            try RGBImage(
                copying: $0, width: width, height: height, bytesPerRow: width * 4, layout: .bgra)
        }
    }

    private static func seconds(_ work: () async throws -> Void) async rethrows -> Double {
        func now() -> Double {
            var time = timespec()
            clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time)
            return Double(time.tv_sec) + Double(time.tv_nsec) / 1e9
        }
        let start = now()
        try await work()
        return now() - start
    }
}

/// Copies each input into new storage, as the Core ML runner must, and computes nothing.
private struct IdleRunner: GraphRunner {
    let hiddenSize: Int

    func run(_ graph: Graph, inputs: [String: Tensor]) throws -> Tensor {
        for tensor in inputs.values {
            let strides = tensor.shape.indices.map { tensor.shape[($0 + 1)...].reduce(1, *) }
            var storage = Data(count: tensor.bytes.count)
            try storage.withUnsafeMutableBytes { try tensor.copy(into: $0, strides: strides) }
        }
        var output = Tensor([graph.rows, hiddenSize], .float32)
        output.write([Float](repeating: 0.25, count: graph.rows * hiddenSize), at: 0)
        return output
    }

    func load(_ graph: Graph) {}
    func unload(_ graph: Graph) {}
}
