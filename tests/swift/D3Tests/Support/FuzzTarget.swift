import Foundation

// tests/swift/Fuzz/run.sh compiles this file into one module with the code that it checks.
#if !LIBFUZZER
    @testable import D3Core
#endif

/// What must hold for any bytes given to a parser of ours.
enum FuzzTarget: String, CaseIterable {
    case json, vocabulary, text

    struct Finding: Error {
        let property: String
    }

    private static let tokenizer = Result {
        BytePairTokenizer(vocabulary: try Vocabulary(parsing: ToyVocabulary.file()))
    }

    var seeds: [Data] {
        switch self {
        case .json:
            [
                #"{"a": [1, -2.5e3, null, true], "\u00e9\n": {"b": "\ud83d\ude00"}}"#,
                #"[12345678901234567890, 9.1e15, 5e-324, -0.0, false, "é\/\u0000", [[{}]]]"#,
            ].map { Data($0.utf8) }
        case .vocabulary:
            [ToyVocabulary.file(), ToyVocabulary.file(joined: true, mergesFirst: true)]
        case .text:
            [
                "It's aaaaa abab 12.5%  \r\n\n\t{'LL} ",
                "e\u{301}\u{323} \u{212B}\u{344} 新加坡 🙂 สวัสดี\u{A0}½",
                "\u{1100}\u{1161}\u{11A8}\u{AC00}\u{11A7} \u{11935}\u{11930}\u{1D15E}\u{2F800}",
            ].map { Data($0.utf8) }
        }
    }

    /// Says whether the input was accepted, and throws if it was handled wrongly.
    func check(_ data: Data) throws -> Bool {
        switch self {
        case .json:
            guard let value = try accepted({ try JSON(parsing: data) }) else { return false }
            let again = try JSON(parsing: Data(value.description.utf8))
            try hold(again == value, "a value survives being written and read")
            try hold(
                again.description.utf8.elementsEqual(value.description.utf8), "so do its bytes")
            try hold(String(validating: data, as: UTF8.self) != nil, "only UTF-8 is accepted")
        case .vocabulary:
            guard let read = try accepted({ try Vocabulary(parsing: data) }) else { return false }
            let ids = BytePairTokenizer(vocabulary: read).encode("aaaaa abab \0é")
            try hold(ids.allSatisfy((0..<read.size).contains), "ids are within the vocabulary")
        case .text:
            let text = String(decoding: data, as: UTF8.self)
            let composed = text.composedLikeReference
            let spelt = try Self.tokenizer.get().encode(text).flatMap { ToyVocabulary.bytes[$0] }
            try hold(spelt.elementsEqual(composed.utf8), "the tokens spell the composed text")
            try hold(
                composed.composedLikeReference.utf8.elementsEqual(composed.utf8),
                "composing twice changes nothing")
            // Strings compare by canonical equivalence, with the standard library's own tables. It
            // fails to reorder marks around the Tibetan vowels that decompose into marks.
            let isBeyondSwift = text.unicodeScalars.contains {
                [0xF73, 0xF75, 0xF81].contains($0.value)
            }
            try hold(composed == text || isBeyondSwift, "composing keeps the text equivalent")
        }
        return true
    }

    private func accepted<Value>(_ parse: () throws -> Value) throws -> Value? {
        do {
            return try parse()
        } catch let error as D3Error {
            try hold(error.description.utf8.allSatisfy { $0 >= 0x20 }, "an error is one line")
            return nil
        }
    }

    private func hold(_ condition: Bool, _ property: String) throws {
        if !condition { throw Finding(property: property) }
    }
}

/// A `tokenizer.json` in which a byte's id is its value, and the merges' results follow from 256.
enum ToyVocabulary {
    private static let merges = [
        ["a", "a"], ["a", "b"], ["aa", "aa"], ["Ġ", "ab"], ["ab", "a"],
    ]

    /// What each id stands for.
    static let bytes: [[UInt8]] =
        (0...255).map { [$0] } + merges.map { Array($0.joined().replacing("Ġ", with: " ").utf8) }

    static func file(
        merges listed: JSON? = .none, joined: Bool = false, mergesFirst: Bool = false,
        type: JSON = "BPE"
    ) -> Data {
        var hidden = 255
        let bytes = (0...255).map { byte -> String in
            let isShown = (33...126).contains(byte) || byte > 160 && byte != 173
            if !isShown { hidden += 1 }
            return String(Unicode.Scalar(isShown ? byte : hidden)!)
        }
        let tokens = (bytes + merges.map { $0.joined() }).enumerated()
        let usual = merges.map { pair -> JSON in
            joined ? .string(pair.joined(separator: " ")) : .array(pair.map(JSON.string))
        }
        let parts: [(String, JSON)] = [
            ("vocab", .object(Keyed(tokens.map { ($1, .integer($0)) }))),
            ("merges", listed ?? .array(usual)),
        ]
        let model = Keyed([("type", type)] + (mergesFirst ? parts.reversed() : parts))
        let file: JSON = [
            "added_tokens": [["id": 300, "content": "<x>"]], "model": .object(model),
        ]
        return Data(file.description.utf8)
    }
}
