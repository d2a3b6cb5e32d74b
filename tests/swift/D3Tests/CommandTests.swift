import D3Core
import Foundation
import Testing

@testable import d3_swift

@Suite(.needsFixtures) struct CommandTests {
    let scratch: Scratch

    init() throws {
        scratch = try Scratch()
    }

    private func tokens(_ request: String, _ flags: String...) async throws -> String {
        try Data(request.utf8).write(to: scratch["request.json"])
        let paths = [Fixtures.url("int8").path, scratch["request.json"].path]
        return try await Command.output(for: ["tokens"] + paths + flags)
    }

    /// The request's images are far over the bundle's buckets, and so are its prompts.
    @Test func tokensArePythonsWhateverTheBuckets() async throws {
        let paths = ["int8", "request.json"].map { Fixtures.url($0).path }
        let line = try await Command.output(for: ["tokens"] + paths)
        #expect(try line == Fixtures.json("request-tokens").description)
    }

    @Test func maxPixelsShortensThePrompt() async throws {
        let request =
            #"{"questions": {"q": {"type": "noul"}}, "images": \#(Fixtures.url("frame.png").path.quoted)}"#
        #expect(try await tokens(request, "--max-pixels", "1024").count < tokens(request).count)
    }

    @Test func mistakesGetOneLine() async throws {
        let question = #""questions": {"q": {"type": "noul"}}"#
        try Data([0xFF, 0xD8, 0xFF, 0xC0, 0]).write(to: scratch["cut.jpg"])
        let cases: [(String, D3Error.Kind, String)] = [
            ("{", .request, "request.json: not valid JSON"),
            ("[]", .request, #""questions" must map"#),
            (#"{"stat": 1}"#, .request, #"unknown field "stat""#),
            (#"{"questions": {"q": {}}}"#, .request, #"question "q": unsupported"#),
            (#"{\#(question), "images": ["none.png"]}"#, .request, "cannot read"),
            (#"{\#(question), "images": ["cut.jpg"]}"#, .media, "not a PNG or a JPEG"),
            (#"{\#(question), "images": [3]}"#, .request, "the path of a file"),
            (#"{\#(question), "videos": ["clip.mp4"]}"#, .request, "list of image files"),
        ]
        for (request, kind, words) in cases {
            await expectError(kind, words) { try await tokens(request) }
        }
        await expectError(.request, "--max-pixels") { try await tokens("{}", "--max-pixels") }
        await expectError(.request, "--help") { try await Command.output(for: []) }
        #expect(try await Command.output(for: ["--help"]) == Command.usage)
    }
}
