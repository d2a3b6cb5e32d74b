import Foundation

#if canImport(Darwin)
    import CryptoKit
#endif

/// What a file must hash to, in lowercase hexadecimal.
enum Digest: Sendable {
    case sha256(String)
    /// Git's SHA-1 of a file, which is all that the Hub lists for a small one.
    case gitBlob(String)

    func matches(_ data: Data) -> Bool {
        switch self {
        case .sha256(let digits): Self.sha256(of: data) == digits
        case .gitBlob(let digits): Self.gitBlob(of: data) == digits
        }
    }

    static func sha256(of data: Data) -> String {
        #if canImport(Darwin)
            Array(SHA256.hash(data: data)).hexadecimal
        #else
            PortableSHA256.digest(of: data).hexadecimal
        #endif
    }

    static func gitBlob(of data: Data) -> String {
        let object = Data("blob \(data.count)\0".utf8) + data
        #if canImport(Darwin)
            return Array(Insecure.SHA1.hash(data: object)).hexadecimal
        #else
            return portableSHA1(of: object).hexadecimal
        #endif
    }

    /// FIPS 180-4.
    private static func portableSHA1(of data: Data) -> [UInt8] {
        func rotate(_ word: UInt32, _ bits: UInt32) -> UInt32 { word << bits | word >> (32 - bits) }
        var message = [UInt8](data) + [0x80]
        message += repeatElement(0, count: (120 - message.count % 64) % 64)
        withUnsafeBytes(of: UInt64(data.count * 8).bigEndian) { message += $0 }
        var state: [UInt32] = [0x6745_2301, 0xEFCD_AB89, 0x98BA_DCFE, 0x1032_5476, 0xC3D2_E1F0]
        for block in stride(from: 0, to: message.count, by: 64) {
            var words: [UInt32] = stride(from: block, to: block + 64, by: 4).map { start in
                message[start..<start + 4].reduce(0) { $0 << 8 | UInt32($1) }
            }
            var (a, b, c, d, e) = (state[0], state[1], state[2], state[3], state[4])
            for round in 0..<80 {
                if round >= 16 {
                    let recent: UInt32 = words[round - 3] ^ words[round - 8]
                    let older: UInt32 = words[round - 14] ^ words[round - 16]
                    words.append(rotate(recent ^ older, 1))
                }
                let (mixed, constant): (UInt32, UInt32) =
                    switch round / 20 {
                    case 0: (d ^ (b & (c ^ d)), 0x5A82_7999)
                    case 1: (b ^ c ^ d, 0x6ED9_EBA1)
                    case 2: ((b & c) | (d & (b | c)), 0x8F1B_BCDC)
                    default: (b ^ c ^ d, 0xCA62_C1D6)
                    }
                let sum: UInt32 = rotate(a, 5) &+ mixed &+ e &+ constant &+ words[round]
                (a, b, c, d, e) = (sum, a, rotate(b, 30), c, d)
            }
            state = zip(state, [a, b, c, d, e]).map { $0 &+ $1 }
        }
        return state.map(\.bigEndian).withUnsafeBytes(Array.init)
    }
}
