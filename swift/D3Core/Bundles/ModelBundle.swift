import Foundation

/// A bundle's folder, as `mlpackages/README.md` specifies it.
package struct ModelBundle: Sendable {
    package typealias Hash = @Sendable (Data) -> [UInt8]

    /// Larger files are checked by their size alone, since hashing them would slow every launch.
    private static let largestHashed = 64 << 20

    let folder: URL
    let config: BundleConfig
    private let sha256: Hash

    package var hiddenSize: Int { config.hiddenSize }

    /// `sha256` lets a platform supply a faster implementation.
    package init(at folder: URL, sha256: @escaping Hash = PortableSHA256.digest) throws {
        guard folder.isFileURL, Self.exists(folder.appending(path: BundleConfig.fileName)) else {
            throw D3Error(
                .bundle,
                "\(folder.isFileURL ? folder.path : folder.absoluteString) is not a folder with a "
                    + "\(BundleConfig.fileName); make one with `d3 convert coreml`")
        }
        self.folder = folder
        self.sha256 = sha256
        config = try Self.read(folder.appending(path: BundleConfig.fileName), BundleConfig.init)
    }

    func vocabulary() throws -> Vocabulary {
        try read("tokenizer.json") { data in
            let vocabulary = try Vocabulary(parsing: data)
            guard vocabulary.size <= config.vocabularySize else {
                throw D3Error(
                    .bundle,
                    "it has \(vocabulary.size) tokens but the model only \(config.vocabularySize)")
            }
            return vocabulary
        }
    }

    /// A raw table, mapped so that only the rows in use take memory.
    func table(_ name: String, rows: Int, columns: Int, bytesEach: Int) throws -> Data {
        try read(name) { data in
            let needed = rows * columns * bytesEach
            guard data.count == needed else {
                throw D3Error(
                    .bundle, "it has \(data.count) bytes, but \(rows) x \(columns) takes \(needed)")
            }
            return data
        }
    }

    func floats(_ name: String, rows: Int, columns: Int) throws -> [Float] {
        let data = try table(name, rows: rows, columns: columns, bytesEach: 4)
        return data.withUnsafeBytes { Tensor.Precision.float32.decode($0) }
    }

    /// Where a graph is: compiled if the bundle has it so, or else as a package.
    package func location(of graph: Graph) -> (url: URL, isCompiled: Bool) {
        let compiled = folder.appending(path: "\(graph).mlmodelc")
        if Self.exists(compiled) { return (compiled, true) }
        return (folder.appending(path: "\(graph).mlpackage").resolvingSymlinksInPath(), false)
    }

    /// Finds a missing or half-copied graph now, though each is loaded only when it is needed.
    func checkGraphs() throws {
        for graph in config.graphs {
            let (url, isCompiled) = location(of: graph)
            guard Self.exists(url) else { throw Self.damage(to: url, "it is missing") }
            for (name, checksum) in checksums(of: graph) where !isCompiled {
                let file = folder.appending(path: name)
                try Self.read(file) { try checksum.checkSize(of: $0) }
            }
        }
    }

    /// Checks every byte of a package. Do so before compiling it, or a damaged copy would be cached
    /// under the fingerprint of a sound one.
    package func verifyPackage(of graph: Graph) throws {
        for (name, checksum) in checksums(of: graph) {
            try Self.read(folder.appending(path: name)) { try check($0, against: checksum) }
        }
    }

    /// A digest that changes whenever a graph's package does, to name its compiled form.
    package func fingerprint(of graph: Graph) -> String {
        var facts = checksums(of: graph).map { "\($0.key) \($0.value.sha256)" }
        if facts.isEmpty {
            let package = location(of: graph).url
            let files = (try? FileManager.default.subpathsOfDirectory(atPath: package.path)) ?? []
            facts = [package.path]
            for name in files {
                let path = package.appending(path: name).resolvingSymlinksInPath().path
                let file = try? FileManager.default.attributesOfItem(atPath: path)
                let changed = (file?[.modificationDate] as? Date)?.timeIntervalSince1970
                facts.append("\(name) \(file?[.size] ?? 0) \(changed ?? 0)")
            }
        }
        return sha256(Data(facts.sorted().joined(separator: "\n").utf8)).hexadecimal
    }

    private func check(_ data: Data, against checksum: BundleConfig.Checksum) throws {
        guard sha256(data).hexadecimal != checksum.sha256 else { return }
        throw D3Error(.bundle, "its checksum is wrong")
    }

    private func checksums(of graph: Graph) -> [String: BundleConfig.Checksum] {
        config.checksums.filter { $0.key.hasPrefix("\(graph).mlpackage/") }
    }

    private func read<Value>(_ name: String, _ parse: (Data) throws -> Value) throws -> Value {
        try Self.read(folder.appending(path: name)) { data in
            if let checksum = config.checksums[name] {
                try checksum.checkSize(of: data)
                if data.count <= Self.largestHashed { try check(data, against: checksum) }
            }
            return try parse(data)
        }
    }

    private static func read<Value>(_ file: URL, _ parse: (Data) throws -> Value) throws -> Value {
        guard exists(file) else { throw damage(to: file, "it is missing") }
        do {
            return try parse(Data(contentsOf: file, options: .alwaysMapped))
        } catch {
            throw damage(to: file, error.localizedDescription)
        }
    }

    private static func damage(to file: URL, _ reason: String) -> D3Error {
        D3Error(.bundle, "cannot use \(file.path): \(reason); copy or convert the bundle again")
    }

    private static func exists(_ file: URL) -> Bool {
        FileManager.default.fileExists(atPath: file.path)
    }
}

extension BundleConfig.Checksum {
    fileprivate func checkSize(of data: Data) throws {
        guard data.count != bytes else { return }
        throw D3Error(.bundle, "it has \(data.count) bytes, not \(bytes)")
    }
}
