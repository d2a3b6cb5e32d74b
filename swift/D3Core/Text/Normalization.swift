import Foundation

extension String {
    /// The text in normal form C, as Python's `tokenizers` computes it.
    var composedLikeReference: String {
        // Nothing below U+0300 changes or combines, and 0xCC is the first byte of U+0300.
        guard utf8.contains(where: { $0 >= 0xCC }) else { return self }
        let composer = Composer.shared
        return String(decoding: composer.compose(composer.decompose(self)), as: UTF32.self)
    }
}

extension Unicode.Scalar {
    func isAssigned(inUnicode version: Int) -> Bool {
        properties.age.map { $0 <= (version, 0) } ?? false
    }
}

/// Canonical composition (Unicode Standard Annex 15) with the reference's tables, of Unicode 9.
///
/// Foundation is asked only how single characters decompose. Its own composition takes U+10041 for
/// "A" before an accent, mishandles several Hangul jamo, and is quadratic in a run of marks.
private struct Composer {
    /// A code point and its combining class, which is 0 for all but marks.
    typealias Point = (code: UInt32, rank: UInt8)

    static let shared = Composer()

    private static let version = 9
    /// Where the characters that decompose are, apart from Hangul syllables.
    private static let ranges: [Range<UInt32>] = [
        0xC0..<0x3100, 0xF900..<0xFB50, 0x11000..<0x11600, 0x1D100..<0x1D200, 0x2F800..<0x2FA20,
    ]

    private var decompositions: [UInt32: [Point]] = [:]
    private var composites: [UInt64: UInt32] = [:]

    private init() {
        var wholes: [[UInt32]: UInt32] = [:]
        for scalar in Self.ranges.joined().compactMap(Unicode.Scalar.init)
        where scalar.isAssigned(inUnicode: Self.version) {
            let parts = String(scalar).decomposedStringWithCanonicalMapping.unicodeScalars
            guard parts.first != scalar else { continue }
            decompositions[scalar.value] = parts.map(Self.point)
            if !scalar.properties.isFullCompositionExclusion {
                wholes[parts.map(\.value)] = scalar.value
            }
        }
        for (parts, whole) in wholes {
            let base = wholes[parts.dropLast()] ?? parts[0]
            composites[Self.key(base, parts[parts.count - 1])] = whole
        }
    }

    /// Hangul syllables are left whole, since they would only be put together again.
    func decompose(_ text: String) -> [Point] {
        var points: [Point] = []
        for scalar in text.unicodeScalars {
            if scalar.value >= 0xC0, let parts = decompositions[scalar.value] {
                points += parts
            } else {
                points.append(Self.point(scalar))
            }
        }
        var start = 0
        while start < points.count {
            let end = points[start...].firstIndex { $0.rank == 0 } ?? points.count
            if end - start > 1 { points[start..<end].sort { $0.rank < $1.rank } }
            start = end + 1
        }
        return points
    }

    func compose(_ points: [Point]) -> [UInt32] {
        var codes: [UInt32] = []
        var starter: Int?
        var lastRank: UInt8 = 0
        for (code, rank) in points {
            // A mark of the same class or a higher one in between keeps the two apart.
            if let starter, starter == codes.count - 1 || lastRank < rank,
                let whole = composite(codes[starter], code)
            {
                codes[starter] = whole
            } else {
                if rank == 0 { starter = codes.count }
                lastRank = rank
                codes.append(code)
            }
        }
        return codes
    }

    private func composite(_ base: UInt32, _ next: UInt32) -> UInt32? {
        switch (base, next) {
        case (_, ..<0x300):
            nil
        case (0x1100...0x1112, 0x1161...0x1175):  // a Hangul consonant and a vowel
            0xAC00 + ((base - 0x1100) * 21 + next - 0x1161) * 28
        case (0xAC00...0xD7A3, 0x11A8...0x11C2):  // a syllable and a final consonant
            (base - 0xAC00) % 28 == 0 ? base + next - 0x11A7 : nil
        default:
            composites[Self.key(base, next)]
        }
    }

    private static func key(_ base: UInt32, _ next: UInt32) -> UInt64 {
        UInt64(base) << 32 | UInt64(next)
    }

    private static func point(_ scalar: Unicode.Scalar) -> Point {
        let rank = scalar.value < 0x300 ? 0 : scalar.properties.canonicalCombiningClass.rawValue
        return (scalar.value, rank > 0 && scalar.isAssigned(inUnicode: version) ? rank : 0)
    }
}
