#if canImport(CoreML)
    import CoreML
    import D3Core
    import Foundation

    /// Owns a bundle's `MLModel`s. Apple requires that each be used serially, so they never leave
    /// this actor, and they are only called from synchronous methods.
    actor CoreMLRunner: GraphRunner {
        private let compiler: Compiler
        private let units: MLComputeUnits
        private let executor = QueueExecutor("coreml")
        private var models: [Graph: MLModel] = [:]

        nonisolated var unownedExecutor: UnownedSerialExecutor {
            executor.asUnownedSerialExecutor()
        }

        init(compiler: Compiler, units: MLComputeUnits) {
            self.compiler = compiler
            self.units = units
        }

        func load(_ graph: Graph) async throws {
            do {
                let (compiled, wasCached) = try await compiler.compiled(graph)
                do {
                    models[graph] = try model(at: compiled)
                } catch  where wasCached {
                    // The system may have purged part of it, or a new system may not read it.
                    try FileManager.default.removeItem(at: compiled)
                    models[graph] = try model(at: await compiler.compiled(graph).url)
                }
            } catch  where !(error is CancellationError || error is D3Error) {
                throw D3Error(
                    .graph, "Core ML could not load \(graph): \(error.localizedDescription)")
            }
        }

        func run(_ graph: Graph, inputs: [String: Tensor]) throws -> Tensor {
            do {
                return try predict(graph, from: inputs)
            } catch {
                throw D3Error(
                    .graph, "Core ML could not run \(graph): \(error.localizedDescription)")
            }
        }

        func unload(_ graph: Graph) {
            models[graph] = nil
        }

        private func model(at compiled: URL) throws -> MLModel {
            let configuration = MLModelConfiguration()
            configuration.computeUnits = units
            return try MLModel(contentsOf: compiled, configuration: configuration)
        }

        private func predict(_ graph: Graph, from inputs: [String: Tensor]) throws -> Tensor {
            guard let model = models[graph] else { throw D3Error(.graph, "it is not loaded") }
            let features = try MLDictionaryFeatureProvider(dictionary: inputs.mapValues(Self.array))
            let result = try model.prediction(from: features)
            guard let array = result.featureValue(for: graph.output)?.multiArrayValue,
                array.dataType == .float16 || array.dataType == .float32
            else { throw D3Error(.graph, "it has no float16 or float32 \(graph.output.quoted)") }
            let precision: Tensor.Precision = array.dataType == .float16 ? .float16 : .float32
            return try array.withUnsafeBytes { storage in
                let (shape, strides) = (array.shape.map(\.intValue), array.strides.map(\.intValue))
                return try Tensor(shape, precision, from: storage, strides: strides)
            }
        }

        private static func array(from tensor: Tensor) throws -> MLMultiArray {
            let array = try MLMultiArray(
                shape: tensor.shape.map { NSNumber(value: $0) },
                dataType: tensor.precision == .float16 ? .float16 : .float32)
            // Only the closure's strides hold: lending the storage may replace it.
            try array.withUnsafeMutableBytes { try tensor.copy(into: $0, strides: $1) }
            return array
        }
    }
#endif
