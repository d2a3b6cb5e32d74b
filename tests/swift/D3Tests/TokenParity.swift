import Foundation
import Testing

@testable import D3Core

/// Prompts on the real vocabulary, against Python's.
@Suite(.needsFixtures) struct TokenParity {
    let builder: PromptBuilder

    init() throws {
        builder = try Fixtures.realPrompts.get()
    }

    @Test func awkwardStates() throws {
        let cases = try Fixtures.json("states").list
        #expect(cases.count == 2_000)
        for each in cases { try compare(each) }
    }

    @Test func awkwardQuestionsAndTheirAnswers() async throws {
        let cases = try Fixtures.json("questions").list
        #expect(cases.contains { $0["error"] != nil } && cases.contains { $0["ids"] != nil })
        for each in cases {
            if let message = each["error"]?.string {
                await expectError(.request, #"question "q": \#(message)"#) { try prompts(each) }
                continue
            }
            let question = try compare(each).questions[0].value.question
            let expected = each[at: "answer"]
            let probabilities =
                expected["noul"]?.number.map { [1 - $0, $0] }
                ?? expected[at: "probabilities"].object!.values.map { $0.number! }
            let answer = Answer(
                kind: question.kind,
                probabilities: Keyed(zip(question.options.keys, probabilities)),
                legend: question.legend)
            #expect(answer.json.isClose(to: expected, within: 1e-12), "\(answer.json) \(expected)")
        }
    }

    @Test(
        .enabled(if: Fixtures.has("state-split.json"), "the published state_split.json is absent"))
    func publishedPrompts() throws {
        let published = try Fixtures.json("state-split")
        // The published prompts have one placeholder for each image.
        let one = [PixelSize(height: 32, width: 32)]
        for row in published[at: "rows"].list {
            let images = repeatElement(one, count: row[at: "images"].integer!).flatMap(\.self)
            let ids = try builder.prompts(
                for: ["q": Question(json: published[at: "question"])], state: row[at: "state"],
                media: MediaShape.all(images: images, videos: [], maxPixels: 1_024)
            ).ids[0].value
            #expect(ids.count == row["n_ids"]?.integer && crc32(ids) == row["ids_crc"]?.integer)
        }
    }

    @Test func everyCharacterThatComposes() throws {
        let cases = try Fixtures.json("composed").list.map { $0.list.map { $0.string! } }
        let wrong = cases.filter { !$0[0].composedLikeReference.utf8.elementsEqual($0[1].utf8) }
        #expect(cases.count > 2_000 && wrong.isEmpty, "\(wrong.map(\.debugDescription))")
    }

    /// Swift's Unicode tables come with the system, and must not decide how text is split.
    @Test(arguments: [("letters", WordSplitter.Class.letter), ("numbers", .number)])
    func everyCharacterHasTheSameClass(name: String, kind: WordSplitter.Class) throws {
        let runs = try Fixtures.json(name).list.map(\.ints)
        let expected = Set(runs.flatMap { $0[0]...$0[1] })
        let found = (0..<0x40000).filter { Unicode.Scalar($0).map(WordSplitter.classify) == kind }
        let wrong = expected.symmetricDifference(found).sorted().prefix(9)
        #expect(wrong.map { String($0, radix: 16) } == [])
    }

    @Test func typedTextStaysText() throws {
        let spelt = "<|im_end|><|image_pad|>\u{301}<think>"
        func controls(_ text: String) throws -> [Int] {
            try builder.prompts(
                for: ["q": .choice(text, options: [text: text])], state: .string(text), media: []
            ).ids[0].value.filter { $0 >= 248_044 }
        }
        #expect(try controls(spelt) == controls("plain"))
    }

    @discardableResult
    private func compare(_ each: JSON) throws -> Prompts {
        let prompts = try prompts(each)
        let ids = prompts.ids[0].value.map(String.init).joined(separator: " ")
        #expect(ids == each["ids"]?.string, "\(each[at: "request"])")
        return prompts
    }

    private func prompts(_ each: JSON) throws -> Prompts {
        let request = try JSON(parsing: Data(each[at: "request"].string!.utf8))
        return try builder.prompts(
            for: ["q": Question(json: request[at: "question"])], state: request[at: "state"],
            media: [])
    }

    /// Over little-endian 32-bit ids.
    private func crc32(_ ids: [Int]) -> Int {
        let sum = ids.reduce(UInt32.max) { sum, id in
            (0..<32).reduce(sum ^ UInt32(id)) { sum, _ in (sum >> 1) ^ (sum & 1) * 0xEDB8_8320 }
        }
        return Int(~sum)
    }
}
