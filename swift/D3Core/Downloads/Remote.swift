import Foundation

/// A bundle on a server, which says what files it has. Nothing that it says is trusted.
enum Remote: Hashable, Sendable, CustomStringConvertible {
    case hub(String, revision: String, folder: String?)
    case web(URL, sha256: String)

    private static let mostPages = 20

    var isOnHub: Bool { if case .hub = self { true } else { false } }

    /// Without a URL's login or query, which may be secret.
    var description: String {
        switch self {
        case .hub(let repository, _, _): "\(repository)/\(prefix)".quoted
        case .web(let folder, _): "\(folder.host ?? "")\(folder.path)".quoted
        }
    }

    /// Names its folder by what pins it, so that a bundle that moves is not downloaded again.
    var key: String {
        let pin =
            switch self {
            case .hub(_, let revision, _): "hub \(revision) \(prefix)"
            case .web(_, let sha256): "web \(sha256)"
            }
        return String(Digest.sha256(of: Data(pin.utf8)).prefix(32))
    }

    func check() throws {
        switch self {
        case .hub(let repository, let revision, _):
            try require(
                repository.pathParts?.count == 2 && (prefix + "file").pathParts != nil,
                "name a repository as owner/name, and a folder within it")
            try require(
                revision.isHexadecimal(digits: 40),
                "revision must be a commit's 40 digits, not \(revision.quoted), which could change")
        case .web(let folder, let sha256):
            try require(
                ["http", "https"].contains(folder.scheme?.lowercased()),
                "its address must begin with https://; use .folder for a bundle on the device")
            try require(
                sha256.isHexadecimal(digits: 64),
                "sha256 must be the 64 digits of `shasum -a 256 \(BundleConfig.fileName)`")
        }
    }

    func files(hub: URL, client: WebClient) async throws -> [RemoteFile] {
        let files =
            switch self {
            case .hub(let repository, let revision, _):
                try await files(in: repository, at: revision, hub: hub, client: client)
            case .web(let folder, let sha256):
                try await Self.files(under: folder, sha256: sha256, client: client)
            }
        guard files.contains(where: { $0.path == BundleConfig.fileName }) else {
            throw D3Error(.bundle, "it has no \(BundleConfig.fileName); name a bundle's folder")
        }
        // Apple's file systems take these for one name.
        var seen = Set<String>()
        if let twin = files.first(where: { !seen.insert($0.path.lowercased()).inserted }) {
            throw D3Error(.bundle, "it lists \(twin.path.quoted) twice")
        }
        return files
    }

    /// What the Hub's paths of the bundle's files begin with.
    private var prefix: String {
        guard case .hub(_, _, let folder?) = self else { return "" }
        return folder.split(separator: "/").map { "\($0)/" }.joined()
    }

    private static func files(under folder: URL, sha256: String, client: WebClient) async throws
        -> [RemoteFile]
    {
        let name = BundleConfig.fileName
        let config = try await client.read(folder.appending(path: name)).body
        guard Digest.sha256(of: config) == sha256 else {
            throw D3Error(
                .bundle, "its \(name) has the SHA-256 \(Digest.sha256(of: config)), not \(sha256)")
        }
        // This also refuses a format that is too new, before its gigabyte comes.
        let checksums = try BundleConfig(parsing: config).checksums
        guard !checksums.isEmpty else {
            throw D3Error(.bundle, "it lists no checksums; use a bundle of `d3 convert coreml`")
        }
        let own = (key: name, value: BundleConfig.Checksum(bytes: config.count, sha256: sha256))
        return try ([own] + checksums.sorted { $0.key < $1.key }).map {
            try RemoteFile($0.key, under: folder, $0.value.bytes, .sha256($0.value.sha256))
        }
    }

    private func files(in repository: String, at revision: String, hub: URL, client: WebClient)
        async throws -> [RemoteFile]
    {
        let tree = "api/models/\(repository)/tree/\(revision)/\(prefix)".dropLast()
        let folder = hub.appending(path: "\(repository)/resolve/\(revision)/\(prefix)")
        var page = hub.appending(path: tree).appending(queryItems: [
            URLQueryItem(name: "recursive", value: "true")
        ])
        var files: [RemoteFile] = []
        for _ in 0..<Self.mostPages {
            let (body, next) = try await client.read(page)
            guard let entries = (try? JSON(parsing: body))?.array else {
                throw D3Error(.bundle, "the server sent no list of files; is there a login page?")
            }
            for entry in entries where entry["type"] == "file" {
                let file = try file(Field(value: entry, path: ""), under: folder)
                if file.belongsToBundle { files.append(file) }
            }
            guard let next, next.hasOrigin(of: hub) else { return files }
            page = next
        }
        throw D3Error(.bundle, "it has too many files to be a bundle; name the bundle's folder")
    }

    private func file(_ entry: Field, under folder: URL) throws -> RemoteFile {
        let path = try entry["path"].string()
        guard path.utf8.starts(with: prefix.utf8) else { throw RemoteFile.stray(path) }
        let large = try entry["lfs"].optional { Digest.sha256(try $0["oid"].string()) }
        return try RemoteFile(
            String(decoding: path.utf8.dropFirst(prefix.utf8.count), as: UTF8.self), under: folder,
            entry["size"].integer(in: 0...Int.max), large ?? .gitBlob(entry["oid"].string()))
    }
}

/// One file of a download. Its path cannot lead out of the bundle's folder.
struct RemoteFile: Sendable {
    /// Far above any real file, and low enough that sums cannot overflow.
    private static let mostBytes = 1 << 40

    let path: String
    let bytes: Int
    private let url: URL
    private let digest: Digest

    init(_ path: String, under folder: URL, _ bytes: Int, _ digest: Digest) throws {
        guard path.pathParts != nil else { throw Self.stray(path) }
        guard bytes <= Self.mostBytes else {
            throw D3Error(.bundle, "it gives \(path.quoted) an impossible \(bytes) bytes")
        }
        (self.path, self.bytes, self.digest) = (path, bytes, digest)
        url = folder.appending(path: path)
    }

    static func stray(_ path: String) -> D3Error {
        D3Error(.bundle, "it lists \(path.quoted), which is not a path within the bundle")
    }

    /// A repository may hold a model card and other bundles too.
    var belongsToBundle: Bool {
        guard let parts = path.pathParts, let top = parts.first else { return false }
        if parts.count > 1 { return top.hasSuffix(".mlpackage") || top.hasSuffix(".mlmodelc") }
        return !top.hasPrefix(".") && !top.hasSuffix(".md") && !top.hasSuffix(".safetensors")
    }

    /// Completes the file in `folder`, and reports its size each time that grows by `step`.
    func save(
        in folder: URL, using client: WebClient, every step: Int,
        progress: @escaping @Sendable (Int) -> Void
    ) async throws {
        let file = folder.appending(path: path)
        try FileManager.default.createDirectory(
            at: file.deletingLastPathComponent(), withIntermediateDirectories: true)
        // If it is wrong, what was there already may be to blame, so it gets a second try.
        for _ in 0..<(file.exists ? 2 : 1) {
            if !file.exists { try Data().write(to: file) }
            try await client.complete(file, from: url, bytes: bytes, step: step, progress: progress)
            try Task.checkCancellation()
            if digest.matches(try Data(contentsOf: file, options: .alwaysMapped)) { return }
            try FileManager.default.removeItem(at: file)
        }
        throw D3Error(.bundle, "the checksum of \(path.quoted) is wrong; try again")
    }
}

extension String {
    /// The names in a relative path that only goes down, or `nil` for any other. It is split as
    /// bytes, since a combining mark would hide a slash among characters.
    fileprivate var pathParts: [String]? {
        guard !utf8.contains(where: { $0 < 0x20 || $0 == UInt8(ascii: "\\") }) else { return nil }
        let parts = utf8.split(separator: UInt8(ascii: "/"), omittingEmptySubsequences: false)
            .map { String(decoding: $0, as: UTF8.self) }
        return parts.contains { ["", ".", ".."].contains($0) } ? nil : parts
    }

    fileprivate func isHexadecimal(digits: Int) -> Bool {
        utf8.count == digits && allSatisfy { $0.isASCII && $0.isHexDigit }
    }
}
