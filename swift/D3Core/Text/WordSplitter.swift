/// Cuts text into the words within which BPE merges, as the reference's pattern does:
///
///     (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}
///     | ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
///
/// That is not the pattern in `tokenizer.json`, which also counts combining marks as letters.
/// It is matched by hand because a regular expression engine backtracks, and gives up on a long
/// enough run. The tests hold this to `NSRegularExpression`.
struct WordSplitter {
    enum Class {
        case letter, number, lineBreak, space, other, end
    }

    private static let contractions = ["s", "t", "re", "ve", "m", "ll", "d"].map {
        $0.unicodeScalars.map(\.value)
    }

    // The reference knows Unicode 16, but Swift's tables are the system's, and may stop at 15.0.
    private static let newerLetters: [ClosedRange<UInt32>] = [
        0x1C89...0x1C8A, 0xA7CB...0xA7CD, 0xA7DA...0xA7DC, 0x105C0...0x105F3, 0x10D4A...0x10D65,
        0x10D6F...0x10D85, 0x10EC2...0x10EC4, 0x11380...0x11389, 0x1138B...0x1138B,
        0x1138E...0x1138E, 0x11390...0x113B5, 0x113B7...0x113B7, 0x113D1...0x113D1,
        0x113D3...0x113D3, 0x11BC0...0x11BE0, 0x13460...0x143FA, 0x16100...0x1611D,
        0x16D40...0x16D6C, 0x18CFF...0x18CFF, 0x1E5D0...0x1E5ED, 0x1E5F0...0x1E5F0,
        0x2EBF0...0x2EE5D,
    ]
    private static let newerNumbers: [ClosedRange<UInt32>] = [
        0x10D40...0x10D49, 0x116D0...0x116E3, 0x11BF0...0x11BF9, 0x16130...0x16139,
        0x16D70...0x16D79, 0x1CCF0...0x1CCF9, 0x1E5F1...0x1E5FA,
    ]

    private let scalars: [Unicode.Scalar]
    private let classes: [Class]

    /// Calls `body` with the UTF-8 of each word in turn.
    static func split(_ text: String, _ body: (ArraySlice<UInt8>) -> Void) {
        let scalars = Array(text.unicodeScalars)
        let splitter = Self(scalars: scalars, classes: scalars.map(classify) + [.end])
        var rest = Array(text.utf8)[...]
        var start = 0
        while start < scalars.count {
            let end = splitter.endOfWord(from: start)
            let length = scalars[start..<end].reduce(0) { $0 + UTF8.width($1) }
            body(rest.prefix(length))
            rest = rest.dropFirst(length)
            start = end
        }
    }

    private func endOfWord(from start: Int) -> Int {
        if let end = endOfContraction(from: start) { return end }
        switch (classes[start], classes[start + 1]) {
        case (.letter, _), (.space, .letter), (.other, .letter):
            return end(of: .letter, from: start + 1)
        case (.number, _):
            return start + 1
        case (.other, _),
            (.space, .other) where scalars[start] == " ":
            return end(of: .lineBreak, from: end(of: .other, from: start + 1))
        default:
            return endOfBlanks(from: start)
        }
    }

    private func endOfContraction(from start: Int) -> Int? {
        guard scalars[start] == "'" else { return nil }
        // The long s is the only letter outside ASCII whose case folds to one of these.
        let folded = scalars[(start + 1)...].prefix(2).map { $0 == "ſ" ? 0x73 : $0.value | 0x20 }
        return Self.contractions.first { folded.starts(with: $0) }.map { start + 1 + $0.count }
    }

    private func endOfBlanks(from start: Int) -> Int {
        var end = start
        var lastBreak: Int?
        while classes[end] == .space || classes[end] == .lineBreak {
            if classes[end] == .lineBreak { lastBreak = end }
            end += 1
        }
        if let lastBreak { return lastBreak + 1 }
        // The last of several blanks goes with the word that follows.
        return classes[end] == .end ? end : max(start + 1, end - 1)
    }

    private func end(of kind: Class, from start: Int) -> Int {
        var end = start
        while classes[end] == kind { end += 1 }
        return end
    }

    static func classify(_ scalar: Unicode.Scalar) -> Class {
        switch scalar.value {
        case 0x61...0x7A, 0x41...0x5A: return .letter
        case 0x20, 0x09, 0x0B, 0x0C: return .space
        case 0x30...0x39: return .number
        case 0x0A, 0x0D: return .lineBreak
        case ..<0x80: return .other
        default: break
        }
        guard scalar.isAssigned(inUnicode: 15) else {
            if newerLetters.contains(where: { $0 ~= scalar.value }) { return .letter }
            return newerNumbers.contains { $0 ~= scalar.value } ? .number : .other
        }
        switch scalar.properties.generalCategory {
        case .uppercaseLetter, .lowercaseLetter, .titlecaseLetter, .modifierLetter, .otherLetter:
            return .letter
        case .decimalNumber, .letterNumber, .otherNumber: return .number
        default: return scalar.properties.isWhitespace ? .space : .other
        }
    }
}
