/// A token's place in time, in rows and in columns. Text advances alike on all three.
typealias Position = SIMD3<Int32>

/// What precedes the question in every prompt of a request, laid down token by token.
struct Beginning: Sendable {
    private(set) var ids: [Int] = []
    /// Where the vision tokens of each picture or frame pair go.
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

    /// The positions of a prompt of `length` tokens. Every ending is text, so all share them.
    func positions(upTo length: Int) -> [Position] {
        positions + Self.positions(ofText: next..<next + length - ids.count)
    }

    private static func positions(ofText places: Range<Int>) -> [Position] {
        places.map { Position(Int32($0), Int32($0), Int32($0)) }
    }
}
