import Foundation
import Testing

@testable import D3Core

struct TokenizerTests {
    private func tokenizer(joined: Bool = false, mergesFirst: Bool = false) throws
        -> BytePairTokenizer
    {
        let data = ToyVocabulary.file(joined: joined, mergesFirst: mergesFirst)
        return BytePairTokenizer(vocabulary: try Vocabulary(parsing: data))
    }

    @Test(arguments: [false, true], [false, true])
    func eitherSpellingOfMergesIsReadInEitherPlace(joined: Bool, mergesFirst: Bool) throws {
        let tokenizer = try tokenizer(joined: joined, mergesFirst: mergesFirst)
        #expect(tokenizer.encode("aaaaa ab\0é") == [258, 97, 259, 0, 0xC3, 0xA9])
        #expect(tokenizer.encode("") == [])
    }

    @Test func theHeapMergesAsALinearSearchDoes() throws {
        let tokenizer = try tokenizer()
        var generator = Seeded(state: 1)
        for length in 1...150 {
            let word = (0..<length).map { _ in Array("aaab".utf8).randomElement(using: &generator)!
            }
            var ids = word.map(Int32.init)
            while let (place, merge) = ids.indices.dropLast().compactMap({ place in
                tokenizer.vocabulary.merge(ids[place], ids[place + 1]).map { (place, $0) }
            }).min(by: { $0.1.rank < $1.1.rank }) {
                ids[place...place + 1] = [merge.id]
            }
            #expect(tokenizer.encode(String(decoding: word, as: UTF8.self)) == ids.map(Int.init))
        }
    }

    @Test func aVeryLongWordIsMerged() throws {
        let ids = try tokenizer().encode(String(repeating: "a", count: 40_001))
        #expect(ids == repeatElement(258, count: 10_000) + [97])
    }

    @Test func aVeryLongRunOfMarksIsPutInOrder() {
        let text = "e" + String(repeating: "\u{301}\u{323}", count: 20_000)
        let expected =
            "\u{1EB9}" + String(repeating: "\u{323}", count: 19_999)
            + String(repeating: "\u{301}", count: 20_000)
        #expect(text.composedLikeReference.utf8.elementsEqual(expected.utf8))
    }

    /// The value is that of Python's `tokenizers`. Foundation and `String` both differ from it.
    @Test func marksAreOrderedAcrossAVowelThatDecomposesIntoMarks() {
        let composed = "\u{212B}\u{344}\u{F73}".composedLikeReference
        #expect(composed.unicodeScalars.map(\.value) == [0xC5, 0xF71, 0xF72, 0x308, 0x301])
    }

    @Test func wordsAreSplitAsThePatternSplitsThem() throws {
        let pattern = try NSRegularExpression(
            pattern: #"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"#
                + #"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"#)
        let alphabet = Array(
            "'''sSſtrRevmlLdx9½   \t\r\n\u{A0}\u{85}\u{301}.!你😀\u{13}".unicodeScalars)
        var generator = Seeded(state: 2)
        for _ in 0..<3_000 {
            let scalars = (0..<12).map { _ in alphabet.randomElement(using: &generator)! }
            let text = String(String.UnicodeScalarView(scalars))
            let units = Array(text.utf16)
            let expected = pattern.matches(in: text, range: NSRange(0..<units.count)).map {
                Array(String(decoding: units[Range($0.range)!], as: UTF16.self).utf8)
            }
            var words: [[UInt8]] = []
            WordSplitter.split(text) { words.append(Array($0)) }
            #expect(words == expected, "\(text.quoted)")
        }
    }

    @Test func otherKindsOfFileAreRefused() async {
        for (data, words) in [
            (ToyVocabulary.file(merges: [["a", "c"]]), "merge 0 names a token"),
            (ToyVocabulary.file(merges: ["ab"]), "merge 0 names a token"),
            (ToyVocabulary.file(merges: [], type: "Unigram"), #"type is "Unigram""#),
            (Data(#"{"model": {"vocab": {"a": 0}}}"#.utf8), "lacks a token for some bytes"),
            (Data(#"{"model": {"vocab": {"a": 0, "a": 1}}}"#.utf8), "token 1 is listed twice"),
            (Data(#"{"added_tokens": [{"id": -1, "content": "x"}]}"#.utf8), "an added token"),
            (Data("{}".utf8), "no model"),
        ] {
            await expectError(.bundle, words) { try Vocabulary(parsing: data) }
        }
    }
}
