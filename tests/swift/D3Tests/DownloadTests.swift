import Foundation
import Testing

@testable import D3Core

private let commit = String(repeating: "ab", count: 20)
private let weights = "d3_E128.mlpackage/Data/weight.bin"
private let large = Data((0..<40_000).map { UInt8($0 % 251) })
private let contents = ["coreml_config.json": Data("hello\n".utf8), weights: large]

/// The small file's digest is that of `git hash-object`.
private let listing: [JSON] = [
    ["type": "directory", "path": "edge/d3_E128.mlpackage", "size": 0, "oid": "0"],
    entry("edge/coreml_config.json"),
    entry("edge/README.md"),
    entry("edge/other/coreml_config.json"),
    [
        "type": "file", "path": "edge/\(weights)", "size": 40_000, "oid": "0",
        "lfs": ["oid": .string(Digest.sha256(of: large))],
    ],
]

private func entry(_ path: String, size: Int = 6) -> JSON {
    JSON([
        "type": "file", "path": path, "size": size,
        "oid": "ce013625030ba8dba906f756967f9e9ca394464a",
    ])
}

/// A Hub with one bundle, and a store that knows no other.
private struct Rig {
    let source = ModelSource.hub("me/models", revision: commit, folder: "edge")
    let scratch: Scratch
    let server: Server
    var store: ModelStore

    /// `fault` may change the reply to each request for the weights, counted from 0.
    init(
        listing: [JSON] = listing,
        fault: @escaping @Sendable (Int, inout Server.Reply) -> Void = { _, _ in }
    ) throws {
        let tries = Recorder<Void>()
        scratch = try Scratch()
        server = Server { request in
            let tree = "/api/models/me/models/tree/\(commit)/edge?recursive=true"
            let pages = [tree: listing.prefix(2), "\(tree)&cursor=2": listing.dropFirst(2)]
            if let page = pages[request.target] {
                let next =
                    request.target == tree ? ["Link": #"<\#(tree)&cursor=2>; rel="next""#] : [:]
                return Server.Reply(
                    headers: next, body: Data(JSON.array(Array(page)).description.utf8))
            }
            let name = request.target.replacing("/me/models/resolve/\(commit)/edge/", with: "")
            guard let data = contents[name] else { return Server.Reply(status: 404) }
            var reply = Server.Reply.file(data, for: request)
            if name == weights { fault(tries.add(()), &reply) }
            return reply
        }
        store = ModelStore(folder: scratch["a/b/store"])
        store.hub = server.url
        store.retryDelays = [.zero, .zero]
    }

    /// Where each request for the weights began.
    func offsets() -> [Int] {
        server.takeRequests().filter { $0.target.hasSuffix(weights) }.map(\.offset)
    }

    func expectWhole(sourceLocation: SourceLocation = #_sourceLocation) async throws {
        #expect(
            try files(in: await store.fetch(source)) == contents, sourceLocation: sourceLocation)
    }
}

private func files(in folder: URL) throws -> [String: Data] {
    try FileManager.default.subpathsOfDirectory(atPath: folder.path).reduce(into: [:]) {
        if !$1.hasSuffix(".lock") { $0[$1] = try? Data(contentsOf: folder.appending(path: $1)) }
    }
}

@Suite(.timeLimit(.minutes(2))) struct DownloadTests {
    @Test func aBundleComesOnceAndIsThenThereOffline() async throws {
        var rig = try Rig()
        let (progress, excluded) = (Recorder<LoadProgress>(), Recorder<URL>())
        rig.store.volume.excludeFromBackup = { excluded.add($0) }
        #expect(rig.store.location(of: rig.source) == nil)
        let folder = try await rig.store.fetch(rig.source) { progress.add($0) }
        #expect(try files(in: folder) == contents)
        #expect(excluded.values.map(\.path) == [folder.deletingLastPathComponent().path])
        let bytes = progress.values.map(\.completed)
        #expect(bytes == bytes.sorted() && bytes.first == 0 && bytes.count > 2)
        #expect(
            progress.values.last == LoadProgress(.downloading, completed: 40_006, total: 40_006))

        _ = rig.server.takeRequests()
        #expect(try await rig.store.fetch(rig.source) == rig.store.location(of: rig.source))
        #expect(rig.server.takeRequests().isEmpty)
        try await rig.store.remove(rig.source)
        #expect(try files(in: rig.scratch.url).isEmpty)
    }

    @Test func brokenConnectionsResumeForAsLongAsTheyMakeHeadway() async throws {
        let rig = try Rig { _, reply in reply.cut = 8_000 }
        try await rig.expectWhole()
        let offsets = rig.offsets()
        #expect(offsets.count >= 5 && offsets == Set(offsets).sorted())
    }

    @Test func aServerWithoutRangesStartsAgain() async throws {
        let rig = try Rig { attempt, reply in
            reply = .init(body: large, cut: attempt == 0 ? 9_000 : nil)
        }
        try await rig.expectWhole()
    }

    @Test func anOutageEndsItAndTheNextFetchResumes() async throws {
        let rig = try Rig { attempt, reply in
            if attempt == 0 { reply.body = reply.body.prefix(9_000) }
            if (1...2).contains(attempt) { reply = .init(status: 503, body: Data("busy".utf8)) }
        }
        await expectError(.bundle, "answers 503") { try await rig.store.fetch(rig.source) }
        #expect(rig.store.location(of: rig.source) == nil)
        try await rig.expectWhole()
        #expect(rig.offsets() == [0, 9_000, 9_000, 9_000])
    }

    @Test func cancellingKeepsWhatCameAndSpaceIsNeededOnlyForTheRest() async throws {
        var rig = try Rig { attempt, reply in
            if attempt == 0 { (reply.cut, reply.stalls) = (30_000, true) }
        }
        rig.store.volume.freeBytes = { _ in 40_005 }
        await expectError(.limit, "make room") { try await rig.store.fetch(rig.source) }
        #expect(rig.offsets().isEmpty)

        rig.store.volume = Volume()
        #expect(rig.store.volume.freeBytes(rig.scratch.url) ?? 0 > 0)
        let progress = Recorder<Int>()
        let fetching = Task { [rig] in
            try await rig.store.fetch(rig.source) { progress.add($0.completed) }
        }
        try await until { progress.values.last ?? 0 > 29_900 }
        fetching.cancel()
        await #expect(throws: CancellationError.self) { try await fetching.value }
        rig.store.volume.freeBytes = { _ in 10_200 }
        try await rig.expectWhole()
        #expect(rig.offsets().map { $0 > 29_800 } == [false, true])
    }

    @Test func aDamagedPartIsDownloadedAgain() async throws {
        let rig = try Rig { attempt, reply in
            if attempt == 0 { reply.body = Data(count: 9_000) }
            if attempt == 1 { reply = .init(status: 404) }
        }
        await expectError(.bundle, "answers 404") { try await rig.store.fetch(rig.source) }
        try await rig.expectWhole()
        #expect(rig.offsets() == [0, 9_000, 9_000, 0])
    }

    @Test func wrongBytesAreNeverKept() async throws {
        let replies: [(String, Server.Reply)] = [
            ("checksum of \"\(weights)\"", .init(body: Data(count: 40_000))),
            ("more than the 40000 bytes", .init(body: large + [0])),
            (
                "wrong part",
                .init(status: 206, headers: ["Content-Range": "bytes 5-9/9"], body: large)
            ),
        ]
        for (words, wrong) in replies {
            let rig = try Rig { attempt, reply in if attempt == 0 { reply = wrong } }
            await expectError(.bundle, words) { try await rig.store.fetch(rig.source) }
            #expect(rig.store.location(of: rig.source) == nil)
            try await rig.expectWhole()
        }
    }

    @Test func twoFetchesShareOneDownload() async throws {
        let rig = try Rig()
        async let first: Void = rig.expectWhole()
        try await rig.expectWhole()
        try await first
        #expect(rig.offsets() == [0])
    }

    @Test func aRedirectKeepsTheRangeAndDropsTheToken() async throws {
        let cdn = Server { .file($0.offset == 0 ? large.prefix(9_000) : large, for: $0) }
        var rig = try Rig { _, reply in
            reply = .init(status: 302, headers: ["Location": "\(cdn.url)/blob"])
        }
        rig.store.token = "secret"
        try await rig.expectWhole()
        let (theirs, ours) = (cdn.takeRequests(), rig.server.takeRequests())
        #expect(theirs.map(\.offset) == [0, 9_000])
        #expect(theirs.allSatisfy { $0.headers["authorization"] == nil })
        #expect(ours.allSatisfy { $0.headers["authorization"] == "Bearer secret" })
    }

    @Test(arguments: [
        "edge/../x", "edge/a.mlpackage/../../../x", "edge//x", "elsewhere/x", "edge/..\\x",
        "edge/../\u{301}x", "edge/x\0y", "edge/a.mlpackage/./x", "edge/",
    ])
    func aListCannotLeadOutOfItsFolder(path: String) async throws {
        let rig = try Rig(listing: listing + [entry(path)])
        await expectError(.bundle, "not a path within") { try await rig.store.fetch(rig.source) }
        #expect(try files(in: rig.scratch.url).isEmpty)
    }

    @Test func otherBadListsAreRefused() async throws {
        let lists: [(String, [JSON])] = [
            ("twice", listing + [entry("edge/COREML_config.json")]),
            ("impossible", listing + [entry("edge/x", size: .max)]),
            ("size is -1", listing + [entry("edge/x", size: -1)]),
            ("has no coreml_config.json", []),
        ]
        for (words, list) in lists {
            let rig = try Rig(listing: list)
            await expectError(.bundle, words) { try await rig.store.fetch(rig.source) }
        }
    }

    @Test func aSourceMustBePinned() async throws {
        let rig = try Rig()
        let sources: [(String, ModelSource)] = [
            ("40 digits", .hub("me/models", revision: "main")),
            ("owner/name", .hub("d3-edge", revision: commit)),
            ("owner/name", .hub("me/models", revision: commit, folder: "..")),
            ("64 digits", .url(rig.server.url, sha256: "")),
            ("https://", .url(rig.scratch.url, sha256: "")),
        ]
        for (words, source) in sources {
            await expectError(.request, words) { try await rig.store.fetch(source) }
        }
        #expect(rig.server.takeRequests().isEmpty)
    }

    @Test(.needsFixtures) func aConfigPinsTheOtherFilesOnAnyServer() async throws {
        var rig = try Rig()
        rig.store.token = "secret"
        let site = try Scratch(copying: "int8")
        let server = Server { .file((try? Data(contentsOf: site[$0.target])) ?? Data(), for: $0) }
        rig.store.hub = server.url
        func source(listing name: String) throws -> ModelSource {
            let table = try Data(contentsOf: site["pos_embed.f32"])
            let checksum = JSON(["bytes": table.count, "sha256": Digest.sha256(of: table)])
            try site.setConfig("d3_apple.checksums", to: .object([name: checksum]))
            let config = try Data(contentsOf: site["coreml_config.json"])
            return .url(server.url, sha256: Digest.sha256(of: config).uppercased())
        }
        let stray = try source(listing: "../../x")
        await expectError(.bundle, "not a path within") { try await rig.store.fetch(stray) }
        let sound = try source(listing: "pos_embed.f32")
        await expectError(.bundle, "has the SHA-256") { try await rig.store.fetch(stray) }
        let names = try await files(in: rig.store.fetch(sound)).keys.sorted()
        #expect(names == ["coreml_config.json", "pos_embed.f32"])
        #expect(server.takeRequests().allSatisfy { $0.headers["authorization"] == nil })
    }

    @Test(.needsFixtures) func resourcesAreUsedInPlace() async throws {
        let (rig, app) = (try Rig(), try #require(Bundle(url: Fixtures.folder)))
        let source = ModelSource.resource("int8", in: app)
        try await rig.store.remove(source)
        #expect(try await rig.store.fetch(source).path == Fixtures.url("int8").path)
        await expectError(.bundle, "whole folder") {
            try await rig.store.fetch(.resource("absent", in: app))
        }
    }

    /// From `git hash-object`, at lengths around the end of a block.
    @Test(arguments: [
        (0, "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"),
        (47, "f3ac27a142178d6dd895e6ea84a46c6466daad10"),
        (48, "2a560968cf1f21e1b2d29af08f907797bf3b9038"),
        (56, "15ee40eb50938ee1368ad9db1f91fcefbca6b5f9"),
        (1000, "012b3279398166a8f9e06174a33624048581648a"),
    ])
    func gitsDigest(length: Int, digits: String) {
        #expect(Digest.gitBlob(digits).matches(Data(count: length)))
        #expect(!Digest.gitBlob(digits).matches(Data(count: length + 1)))
    }
}
