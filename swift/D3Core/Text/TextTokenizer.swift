/// Turns text into token ids. The package has its own; supply another in ``DecisionModel/Options``.
public protocol TextTokenizer: Sendable {
    /// The ids of `text`, with nothing added. Text that spells a control token is only text.
    func encode(_ text: String) throws -> [Int]
}

/// A tokenizer that has been held to its bundle, with the bundle's control tokens.
struct CheckedTokenizer: Sendable {
    /// Texts on which tokenizers are known to part from the reference: the pattern in
    /// `tokenizer.json` fails the Thai, and a missing normaliser the decomposed accent.
    private static let probes = [
        PromptTemplate.system, "It's 12.5%  \r\n\n\t{\"a\": [null]} ", "cafe\u{301} 新加坡 🙂", "สวัสดี",
    ]

    private let tokenizer: any TextTokenizer
    private let controls: [String: Int]
    private let controlIDs: Set<Int>
    private let vocabularySize: Int

    /// Checks `custom`, or else the package's own tokenizer.
    init(_ custom: (any TextTokenizer)?, for bundle: ModelBundle) throws {
        let own = BytePairTokenizer(vocabulary: try bundle.vocabulary())
        tokenizer = custom ?? own
        controls = own.vocabulary.controls.merging(bundle.config.addedTokens) { $1 }
        controlIDs = Set(controls.values)
        vocabularySize = bundle.config.vocabularySize

        for (name, id) in bundle.config.namedControls where try control(name) != id {
            throw Self.mismatch("does not give \(name) the id \(id)")
        }
        for code in bundle.config.codes where own.encode(code).count != 1 {
            throw Self.mismatch("has no single token for the answer code \(code.quoted)")
        }
        for probe in Self.probes where try encode(probe) != own.encode(probe) {
            throw D3Error(
                .request,
                "the tokenizer gives \(probe.quoted) other ids than the model expects; "
                    + "leave Options.tokenizer unset, or give it the reference's split pattern")
        }
    }

    func control(_ name: String) throws -> Int {
        guard let id = controls[name] else { throw Self.mismatch("lacks the token \(name)") }
        return id
    }

    func encode(_ text: String) throws -> [Int] {
        let ids = try tokenizer.encode(text)
        for id in ids where id < 0 || id >= vocabularySize || controlIDs.contains(id) {
            throw D3Error(
                .request,
                "the tokenizer made id \(id) from typed text, and that is not an ordinary token; "
                    + "leave Options.tokenizer unset")
        }
        return ids
    }

    private static func mismatch(_ problem: String) -> D3Error {
        D3Error(.bundle, "tokenizer.json \(problem); use the model's own tokenizer")
    }
}
