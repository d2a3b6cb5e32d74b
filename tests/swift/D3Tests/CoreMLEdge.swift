#if STAND_INS
    import CoreML
    import D3CoreML
    import Foundation
    import Testing

    @testable import D3Core

    @Suite(.needsFixtures) struct CoreMLEdge {
        let bundle: Scratch
        let cache: Scratch
        let device = StandInDevice { _, _ in ["final": try MLMultiArray(Tensor([64], .float16))] }

        init() throws {
            (bundle, cache) = try (.publishedBundle(), Scratch())
        }

        private func model(_ units: MLComputeUnits? = nil) async throws -> DecisionModel {
            try await DecisionModel(contentsOf: bundle.url, computeUnits: units, cache: cache.url)
        }

        /// What Core ML was asked to do for one short question, apart from releasing models.
        private func ask(_ model: DecisionModel, on other: StandInDevice? = nil) async throws
            -> [String]
        {
            _ = try await StandInDevice.$current.withValue(other ?? device) {
                try await model.ask(["q": .noul("?")])
            }
            return device.takeLog().filter { !$0.hasPrefix("release") }
        }

        private func cached() throws -> [String] {
            try FileManager.default.contentsOfDirectory(atPath: cache.url.path)
        }

        @Test func aGraphIsCompiledOnceAndLoadedWhenNeeded() async throws {
            let first = try await model()
            #expect(try cached() == [])
            #expect(try await ask(first) == ["compile d3_E128", "load d3_E128 cpuAndGPU"])
            #expect(try await ask(first) == [])
            await first.unload()
            #expect(device.takeLog() == ["release d3_E128"])
            #expect(try await ask(first) == ["load d3_E128 cpuAndGPU"])
            #expect(try await ask(model(.cpuOnly)) == ["load d3_E128 cpuOnly"])
            #expect(try cached().count == 1)
        }

        @Test(arguments: [false, true])
        func afterPrewarmingNothingIsLeftToCompile(savesMemory: Bool) async throws {
            var options = DecisionModel.Options()
            options.savesMemory = savesMemory
            let model = try await DecisionModel(
                contentsOf: bundle.url, cache: cache.url, options: options)
            try await StandInDevice.$current.withValue(device) { try await model.prewarm() }
            let log = device.takeLog()
            #expect(try log.count { $0.hasPrefix("compile") } == 4 && cached().count == 4)
            #expect(log.count { $0.hasPrefix("release") } == (savesMemory ? 2 : 0))
            #expect(try await ask(model) == [])
        }

        @Test func aChangedPackageIsCompiledAgain() async throws {
            _ = try await ask(model())
            try Data([1]).write(
                to: bundle["d3_E128.mlpackage/Data/com.apple.CoreML/weights/weight.bin"])
            #expect(try await ask(model()).first == "compile d3_E128")
        }

        @Test func aPackageOfLinksIsCompiledFromACopy() async throws {
            let files = FileManager.default
            let link = bundle["d3_E128.mlpackage/Manifest.json"]
            try files.moveItem(at: link, to: bundle["blob"])
            try files.createSymbolicLink(atPath: link.path, withDestinationPath: "../blob")
            #expect(try await ask(model()) == ["compile d3_E128", "load d3_E128 cpuAndGPU"])
            #expect(try files.destinationOfSymbolicLink(atPath: link.path) == "../blob")
            #expect(try cached().count == 1)
        }

        @Test func aMovedBundleWithChecksumsKeepsItsCompiledGraphs() throws {
            let copy = try Scratch(copying: "int8")
            let prints = try [Fixtures.url("int8"), copy.url, Fixtures.url("fp32")].map {
                try ModelBundle(at: $0).fingerprint(of: .text(tokens: 256))
            }
            #expect(prints[0] == prints[1] && prints[0] != prints[2])
        }

        @Test func aDamagedPackageIsNeverCached() async throws {
            let copy = try Scratch(copying: "int8")
            let weights = copy["d3_E128.mlpackage/Data/com.apple.CoreML/weights/weight.bin"]
            try Data(count: Data(contentsOf: weights).count).write(to: weights)
            await expectError(.bundle, "weight.bin: its checksum is wrong") {
                try await ask(DecisionModel(contentsOf: copy.url, cache: cache.url))
            }
            #expect(try cached() == [])
        }

        @Test func aDamagedCacheMendsItself() async throws {
            _ = try await ask(model())
            try FileManager.default.removeItem(at: cache["\(cached()[0])/coremldata.bin"])
            #expect(try await ask(model()) == ["compile d3_E128", "load d3_E128 cpuAndGPU"])
        }

        @Test func aCompiledGraphStandsInForItsPackageAndIsNeverRemoved() async throws {
            try MLModel.standInCompile("d3_E128", to: bundle["d3_E128.mlmodelc"])
            try FileManager.default.removeItem(at: bundle["d3_E128.mlpackage"])
            #expect(try await ask(model()) == ["load d3_E128 cpuAndGPU"])
            try FileManager.default.removeItem(at: bundle["d3_E128.mlmodelc/coremldata.bin"])
            await expectError(.graph, "Core ML could not load d3_E128") { try await ask(model()) }
            #expect(FileManager.default.fileExists(atPath: bundle["d3_E128.mlmodelc"].path))
        }

        @Test func coreMLsFailuresNameTheGraph() async throws {
            let devices = [
                StandInDevice { _, _ in throw CocoaError(.featureUnsupported) },
                StandInDevice { _, _ in [:] },
                StandInDevice { _, _ in ["final": try MLMultiArray(shape: [64], dataType: .int32)]
                },
            ]
            for device in devices {
                await expectError(.graph, "Core ML could not run d3_E128") {
                    try await ask(model(), on: device)
                }
            }
            try FileManager.default.removeItem(at: bundle["d3_E128.mlpackage/Manifest.json"])
            await expectError(.graph, "Core ML could not load d3_E128") { try await ask(model()) }
        }
    }

    extension Tensor {
        init(_ array: MLMultiArray) {
            let precision: Precision = array.dataType == .float16 ? .float16 : .float32
            self.init(array.shape.map(\.intValue), precision)
            array.standInBytes.withUnsafeBytes { write($0, of: precision, at: 0) }
        }
    }

    extension MLMultiArray {
        convenience init(_ tensor: Tensor) throws {
            try self.init(
                shape: tensor.shape.map { NSNumber(value: $0) },
                dataType: tensor.precision == .float16 ? .float16 : .float32)
            standInBytes = tensor.bytes
        }
    }
#endif
