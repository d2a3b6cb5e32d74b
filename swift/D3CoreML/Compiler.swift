#if canImport(CoreML)
    import CoreML
    import D3Core
    import Foundation

    /// Compiles a bundle's packages, and keeps the results.
    ///
    /// Core ML ties what it prepares for the device to the compiled model's path, so that path
    /// must stay the same from launch to launch.
    struct Compiler: Sendable {
        static var usualCache: URL {
            let caches = FileManager.default.urls(for: .cachesDirectory, in: .userDomainMask)
            return (caches.first ?? FileManager.default.temporaryDirectory)
                .appending(path: "d3-apple/swift")
        }

        let bundle: ModelBundle
        let cache: URL

        /// The compiled graph, and whether it was left in the cache by an earlier load.
        func compiled(_ graph: Graph) async throws -> (url: URL, wasCached: Bool) {
            let (source, isCompiled) = bundle.location(of: graph)
            if isCompiled { return (source, false) }
            let kept = cache.appending(
                path: "\(graph)-\(bundle.fingerprint(of: graph).prefix(16)).mlmodelc")
            if FileManager.default.fileExists(atPath: kept.path) { return (kept, true) }
            try bundle.verifyPackage(of: graph)
            let scratch = FileManager.default.temporaryDirectory.appending(path: UUID().uuidString)
            defer { try? FileManager.default.removeItem(at: scratch) }
            let unlinked = try withoutLinks(source, copiedInto: scratch)
            try keep(await MLModel.compileModel(at: unlinked), as: kept)
            return (kept, false)
        }

        /// The Hub's cache is made of symbolic links, which Core ML is reported not to follow.
        private func withoutLinks(_ source: URL, copiedInto folder: URL) throws -> URL {
            let files = FileManager.default
            let links = try files.subpathsOfDirectory(atPath: source.path).filter { name in
                let path = source.appending(path: name).path
                return (try? files.destinationOfSymbolicLink(atPath: path)) != nil
            }
            guard !links.isEmpty else { return source }
            let copy = folder.appending(path: source.lastPathComponent)
            try files.createDirectory(at: folder, withIntermediateDirectories: true)
            try files.copyItem(at: source, to: copy)
            for name in links {
                let original = source.appending(path: name).resolvingSymlinksInPath()
                try files.removeItem(at: copy.appending(path: name))
                try files.copyItem(at: original, to: copy.appending(path: name))
            }
            return copy
        }

        /// The move may be a copy between volumes, so it goes to a temporary name first.
        private func keep(_ compiled: URL, as kept: URL) throws {
            let files = FileManager.default
            let draft = cache.appending(path: ".\(UUID().uuidString)")
            defer { for leftover in [compiled, draft] { try? files.removeItem(at: leftover) } }
            try files.createDirectory(at: cache, withIntermediateDirectories: true)
            try files.moveItem(at: compiled, to: draft)
            do {
                try files.moveItem(at: draft, to: kept)
            } catch {
                // Another model or process may have got there first, with the same result.
                guard files.fileExists(atPath: kept.path) else { throw error }
            }
        }
    }
#endif
