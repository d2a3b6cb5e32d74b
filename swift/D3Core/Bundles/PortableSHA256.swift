import Foundation

/// SHA-256 (FIPS 180-4), for a bundle's checksums. Foundation has none, and Linux no CryptoKit.
package enum PortableSHA256 {
    private static let primes = (2...311).filter { n in !(2..<n).contains { n % $0 == 0 } }
    // The standard's constants: the first 32 bits of the fractions of the primes' roots.
    private static let initial = primes.prefix(8).map { fraction(of: Double($0).squareRoot()) }
    private static let constants = primes.map { fraction(of: cbrt(Double($0))) }

    package static func digest(of data: Data) -> [UInt8] {
        let whole = data.count - data.count % 64
        var tail = [UInt8](data.dropFirst(whole)) + [0x80]
        tail += repeatElement(0, count: (120 - tail.count) % 64)
        withUnsafeBytes(of: UInt64(data.count * 8).bigEndian) { tail += $0 }

        var state = initial
        var schedule = [UInt32](repeating: 0, count: 64)
        func absorb(_ bytes: UnsafeRawBufferPointer) {
            guard let start = bytes.bindMemory(to: UInt8.self).baseAddress else { return }
            for block in 0..<bytes.count / 64 {
                compress(start + 64 * block, into: &state, schedule: &schedule, constants)
            }
        }
        data.withUnsafeBytes(absorb)
        tail.withUnsafeBytes(absorb)
        return state.map(\.bigEndian).withUnsafeBytes(Array.init)
    }

    private static func fraction(of root: Double) -> UInt32 {
        UInt32((root - root.rounded(.down)) * 0x1p32)
    }

    private static func compress(
        _ block: UnsafePointer<UInt8>, into state: UnsafeMutablePointer<UInt32>,
        schedule words: UnsafeMutablePointer<UInt32>, _ constants: UnsafePointer<UInt32>
    ) {
        memcpy(words, block, 64)
        var (a, b, c, d) = (state[0], state[1], state[2], state[3])
        var (e, f, g, h) = (state[4], state[5], state[6], state[7])
        var round = 0
        while round < 64 {
            if round < 16 {
                words[round] = words[round].bigEndian
            } else {
                let (early, late) = (words[round &- 15], words[round &- 2])
                let first: UInt32 = rotate(early, 7) ^ rotate(early, 18) ^ (early &>> 3)
                let second: UInt32 = rotate(late, 17) ^ rotate(late, 19) ^ (late &>> 10)
                words[round] = words[round &- 16] &+ first &+ words[round &- 7] &+ second
            }
            let choice: UInt32 = g ^ (e & (f ^ g))
            let majority: UInt32 = (a & b) | (c & (a | b))
            let mixedE: UInt32 = rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)
            let mixedA: UInt32 = rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)
            let sum: UInt32 = h &+ mixedE &+ choice &+ constants[round] &+ words[round]
            (h, g, f, e) = (g, f, e, d &+ sum)
            (d, c, b, a) = (c, b, a, sum &+ mixedA &+ majority)
            round &+= 1
        }
        (state[0], state[1]) = (state[0] &+ a, state[1] &+ b)
        (state[2], state[3]) = (state[2] &+ c, state[3] &+ d)
        (state[4], state[5]) = (state[4] &+ e, state[5] &+ f)
        (state[6], state[7]) = (state[6] &+ g, state[7] &+ h)
    }

    @inline(__always)
    private static func rotate(_ word: UInt32, _ bits: UInt32) -> UInt32 {
        (word &>> bits) | (word &<< (32 &- bits))
    }
}

extension [UInt8] {
    var hexadecimal: String { map { String(format: "%02x", $0) }.joined() }
}
