@_exported import D3Core

#if canImport(CoreML)
    import CoreML
    import CryptoKit
    import Foundation

    extension DecisionModel {
        /// Opens a Core ML bundle: a folder made by `d3 convert coreml`, or a published one.
        ///
        /// This reads and checks the tokenizer and the tables. Each graph is compiled, once for
        /// all launches, and loaded by `prewarm()` or when a request first needs it.
        ///
        /// - Parameters:
        ///   - folder: The bundle. It is only read, so it may be inside the app.
        ///   - computeUnits: Where Core ML may run. Without it, on the CPU and the GPU, or on the
        ///     CPU alone in a simulator.
        ///   - cache: The folder for compiled graphs. Without it, `d3-apple` in the user's caches.
        ///   - options: How the model treats its requests.
        public convenience init(
            contentsOf folder: URL, computeUnits: MLComputeUnits? = nil, cache: URL? = nil,
            options: Options = Options()
        ) async throws {
            #if targetEnvironment(simulator)
                let usualUnits = MLComputeUnits.cpuOnly
            #else
                let usualUnits = MLComputeUnits.cpuAndGPU
            #endif
            let bundle = try ModelBundle(at: folder) { Array(SHA256.hash(data: $0)) }
            let compiler = Compiler(bundle: bundle, cache: cache ?? Compiler.usualCache)
            let runner = CoreMLRunner(compiler: compiler, units: computeUnits ?? usualUnits)
            let backend = try GraphBackend(
                bundle: bundle, runner: runner, savesMemory: options.savesMemory)
            try self.init(bundle: bundle, backend: backend, options: options)
        }

        /// Opens a bundle, after downloading it if it is not on the device yet. The arguments are
        /// those of `ModelStore.fetch` and `init(contentsOf:)`.
        public convenience init(
            from source: ModelSource, store: ModelStore = ModelStore(),
            computeUnits: MLComputeUnits? = nil, cache: URL? = nil, options: Options = Options(),
            progress: @escaping @Sendable (LoadProgress) -> Void = { _ in }
        ) async throws {
            try await self.init(
                contentsOf: store.fetch(source, progress: progress), computeUnits: computeUnits,
                cache: cache, options: options)
        }
    }
#endif
