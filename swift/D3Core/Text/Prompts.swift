/// A request's prompts: one prefix, and a suffix for each question.
package struct Prompts: Sendable {
    let prefix: Prefix
    let questions: Keyed<(question: CheckedQuestion, suffix: [Int])>

    /// Each question's whole prompt.
    package var ids: Keyed<[Int]> { questions.mapValues { prefix.ids + $0.suffix } }

    /// The tokens of all the prompts together.
    var tokens: Int { questions.reduce(0) { $0 + prefix.ids.count + $1.value.suffix.count } }

    func checkLengths(atMost limit: Int, _ reason: String) throws {
        for (id, asked) in questions where prefix.ids.count + asked.suffix.count > limit {
            throw D3Error(
                .limit,
                "question \(id.quoted): the prompt has \(prefix.ids.count + asked.suffix.count) "
                    + "tokens, over the \(limit) \(reason)")
        }
    }
}

/// A token's place in time, in rows and in columns. Text advances alike on all three.
typealias Position = SIMD3<Int32>

/// What precedes the question in every prompt of a request, laid down token by token.
struct Prefix: Sendable {
    private(set) var ids: [Int] = []
    /// Where the vision tokens of each image or frame pair go.
    private(set) var mediaStarts: [Int] = []
    private var positions: [Position] = []
    private var next = 0

    mutating func append(text: [Int]) {
        ids += text
        positions += Self.positions(ofText: next..<next + text.count)
        next += text.count
    }

    mutating func append(_ grid: Grid, placeholder: Int) {
        mediaStarts.append(ids.count)
        ids += repeatElement(placeholder, count: grid.tokens)
        positions += (0..<grid.tokens).map {
            Position(Int32(next), Int32(next + $0 / grid.columns), Int32(next + $0 % grid.columns))
        }
        next += max(grid.rows, grid.columns)
    }

    /// The positions of a prompt of `length` tokens. Every suffix is text, so all share them.
    func positions(upTo length: Int) -> [Position] {
        positions + Self.positions(ofText: next..<next + length - ids.count)
    }

    private static func positions(ofText places: Range<Int>) -> [Position] {
        places.map { Position(Int32($0), Int32($0), Int32($0)) }
    }
}
