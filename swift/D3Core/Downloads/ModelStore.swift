import Foundation

/// Where a bundle comes from. One that is downloaded is pinned, so it never changes under an app.
public struct ModelSource: Hashable, Sendable {
    enum Place: Hashable {
        case folder(URL)
        case remote(Remote)
    }

    let place: Place

    /// A bundle in a repository of the Hugging Face Hub.
    ///
    /// - Parameters:
    ///   - repository: As `owner/name`.
    ///   - revision: A commit's 40 digits. A branch or a tag could move, and is refused.
    ///   - folder: Where the bundle is in the repository, if not at its top.
    public static func hub(_ repository: String, revision: String, folder: String? = nil) -> Self {
        Self(place: .remote(.hub(repository, revision: revision.lowercased(), folder: folder)))
    }

    /// A bundle of `d3 convert coreml` on any web server.
    ///
    /// - Parameters:
    ///   - folder: The address under which its files are.
    ///   - sha256: That of its `coreml_config.json`, which lists those of the other files.
    public static func url(_ folder: URL, sha256: String) -> Self {
        Self(place: .remote(.web(folder, sha256: sha256.lowercased())))
    }

    /// A bundle among the app's resources, by the name of its folder.
    public static func resource(_ name: String, in bundle: Bundle = .main) -> Self {
        folder((bundle.resourceURL ?? bundle.bundleURL).appending(path: name))
    }

    /// A bundle that is already on the device.
    public static func folder(_ folder: URL) -> Self {
        Self(place: .folder(folder))
    }
}

/// Downloads bundles and keeps them, outside the device's backups.
public struct ModelStore: Sendable {
    /// Where bundles are kept. The system never empties the default, in Application Support.
    public var folder: URL
    /// The Hub's address, or a mirror's.
    public var hub = URL(string: "https://huggingface.co")!
    /// For a private repository. It is sent to `hub` alone.
    public var token: String?
    /// Whether to download over a cellular network.
    public var allowsCellular = true

    var volume = Volume()
    /// The waits before each new try of a transfer that has made no headway.
    var retryDelays: [Duration] = [.seconds(1), .seconds(2), .seconds(4)]

    public init(folder: URL? = nil) {
        let support = FileManager.default.urls(
            for: .applicationSupportDirectory, in: .userDomainMask)
        self.folder =
            folder
            ?? (support.first ?? FileManager.default.temporaryDirectory).appending(path: "d3-apple")
    }

    /// The bundle's folder, or `nil` if it is not all on the device. It never uses the network.
    public func location(of source: ModelSource) -> URL? {
        let bundle =
            switch source.place {
            case .folder(let folder): folder
            case .remote(let remote): home(of: remote)
            }
        return bundle.appending(path: BundleConfig.fileName).exists ? bundle : nil
    }

    /// The bundle's folder, once whatever is missing has been downloaded and checked. After a
    /// failure, a cancellation or the app's end, the next call resumes.
    ///
    /// - Parameters:
    ///   - source: The bundle.
    ///   - progress: Called from any thread, for about every thousandth of the bytes.
    /// - Throws: ``D3Error`` of the kind `.limit` for lack of space, `.request` for a source that is
    ///   not pinned, or else `.bundle`; or `CancellationError`.
    public func fetch(
        _ source: ModelSource, progress: @escaping @Sendable (LoadProgress) -> Void = { _ in }
    ) async throws -> URL {
        if let bundle = location(of: source) { return bundle }
        switch source.place {
        case .folder(let folder):
            throw D3Error(
                .bundle,
                "\(folder.path) has no \(BundleConfig.fileName); a bundle in an app must be copied "
                    + "as a whole folder")
        case .remote(let remote):
            do {
                try remote.check()
                try await locking(remote) {
                    if location(of: source) == nil { try await download(remote, progress) }
                }
                return home(of: remote)
            } catch  where !(error is CancellationError) {
                throw D3Error(
                    (error as? D3Error)?.kind ?? .bundle,
                    "cannot download \(remote): \(error.localizedDescription)")
            }
        }
    }

    /// Deletes a download, whole or partial, once any that is under way has ended. It leaves a
    /// resource or a folder alone.
    public func remove(_ source: ModelSource) async throws {
        guard case .remote(let remote) = source.place else { return }
        try await locking(remote) {
            let (home, draft) = (home(of: remote), draft(of: remote))
            if draft.exists { try FileManager.default.removeItem(at: draft) }
            guard home.exists else { return }
            // Half a bundle must never be under a whole one's name.
            try FileManager.default.moveItem(at: home, to: draft)
            try FileManager.default.removeItem(at: draft)
        }
    }

    /// The number is the version of this layout.
    private var root: URL { folder.appending(path: "bundles-1") }

    private func home(of remote: Remote) -> URL { root.appending(path: remote.key) }
    private func draft(of remote: Remote) -> URL { root.appending(path: "\(remote.key).partial") }

    private func download(_ remote: Remote, _ progress: @escaping @Sendable (LoadProgress) -> Void)
        async throws
    {
        let client = WebClient(store: self, sendsToken: remote.isOnHub)
        let files = try await remote.files(hub: hub, client: client)
        let draft = draft(of: remote)
        let total = files.reduce(0) { $0 + $1.bytes }
        let kept = files.map { min($0.bytes, draft.appending(path: $0.path).size) }
        var done = kept.reduce(0, +)
        if let free = volume.freeBytes(root), free < total - done {
            throw D3Error(
                .limit,
                "it needs \((total - done).megabytes) more, but \(free.megabytes) are free; "
                    + "make room on the device")
        }
        progress(LoadProgress(.downloading, completed: done, total: total))
        for (file, kept) in zip(files, kept) {
            let others = done - kept
            try await file.save(in: draft, using: client, every: total / 1_000) {
                progress(LoadProgress(.downloading, completed: others + $0, total: total))
            }
            done = others + file.bytes
        }
        progress(LoadProgress(.downloading, completed: total, total: total))
        if home(of: remote).exists { try FileManager.default.removeItem(at: home(of: remote)) }
        try FileManager.default.moveItem(at: draft, to: home(of: remote))
    }

    /// Keeps other tasks and processes from this bundle. A process that dies lets go of its lock.
    private func locking(_ remote: Remote, _ work: () async throws -> Void) async throws {
        try FileManager.default.createDirectory(at: root, withIntermediateDirectories: true)
        try volume.excludeFromBackup(root)
        let path = root.appending(path: "\(remote.key).lock").path
        let lock = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0o666)
        guard lock >= 0 else { throw D3Error(.bundle, "\(root.path) cannot be written to") }
        defer { close(lock) }
        while flock(lock, LOCK_EX | LOCK_NB) != 0, errno == EWOULDBLOCK {
            try await Task.sleep(for: .milliseconds(100))
        }
        try await work()
    }
}

/// What only the system knows about the store's disk.
struct Volume: Sendable {
    var freeBytes: @Sendable (URL) -> Int? = { folder in
        #if canImport(Darwin)
            // This counts what the system would purge to make room. Some volumes give 0 for it.
            let key = URLResourceKey.volumeAvailableCapacityForImportantUsageKey
            let values = try? folder.resourceValues(forKeys: [key])
            if let bytes = values?.volumeAvailableCapacityForImportantUsage, bytes > 0 {
                return Int(bytes)
            }
        #endif
        let system = try? FileManager.default.attributesOfFileSystem(forPath: folder.path)
        return (system?[.systemFreeSize] as? NSNumber)?.intValue
    }

    var excludeFromBackup: @Sendable (URL) throws -> Void = { folder in
        #if canImport(Darwin)
            var url = folder
            var values = URLResourceValues()
            values.isExcludedFromBackup = true
            try url.setResourceValues(values)
        #endif
    }
}

extension URL {
    var exists: Bool { FileManager.default.fileExists(atPath: path) }

    /// A missing file has 0 bytes.
    var size: Int {
        ((try? FileManager.default.attributesOfItem(atPath: path))?[.size] as? NSNumber)?.intValue
            ?? 0
    }
}
