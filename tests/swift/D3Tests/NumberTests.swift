import Foundation
import Testing

@testable import D3Core

struct NumberTests {
    #if !(os(macOS) && arch(x86_64))
        @Test func halvesConvertAsFloat16Does() {
            var wrong: [UInt16] = []
            for bits in UInt16.min...UInt16.max {
                let half = Float16(bitPattern: bits)
                let (value, ours) = (Float(half), Half.value(of: bits))
                if half.isNaN {
                    if !ours.isNaN || !Float16(bitPattern: Half.bits(of: value)).isNaN {
                        wrong.append(bits)
                    }
                    continue
                }
                // Rounding is decided at the point halfway to the next half, and just beside it.
                let tie =
                    half.isFinite
                    ? value + Float(signOf: value, magnitudeOf: Float(half.ulp) / 2) : value
                let isRight = [value, tie.nextDown, tie, tie.nextUp].allSatisfy {
                    Half.bits(of: $0) == Float16($0).bitPattern
                }
                if !isRight || ours.bitPattern != value.bitPattern { wrong.append(bits) }
            }
            #expect(wrong == [])
        }
    #endif

    @Test(arguments: [[6, 3, 1], [16, 4, 1], [1, 2, 4], [24, 12, 2]])
    func stridesAreRespectedBothWays(strides: [Int]) throws {
        var tensor = Tensor([2, 2, 3], .float32)
        tensor.write((1...12).map(Float.init), at: 0)
        var storage = [Float](repeating: .nan, count: 48)
        try storage.withUnsafeMutableBytes { try tensor.copy(into: $0, strides: strides) }

        var expected = [Float](repeating: 0, count: 48)
        for n in 0..<12 {
            let place = zip([n / 6, n / 3 % 2, n % 3], strides).map(*).reduce(0, +)
            expected[place] = Float(n + 1)
        }
        #expect(storage == expected)
        let back = try storage.withUnsafeBytes {
            try Tensor([2, 2, 3], .float32, from: $0, strides: strides)
        }
        #expect(back.floats == tensor.floats)
    }

    @Test(arguments: [[4, 1], [3], [3, -1], [Int.max, 1]])
    func stridesThatLeaveTheStorageAreRefused(strides: [Int]) async {
        await expectError(.graph, "cannot hold") {
            try [Float](repeating: 0, count: 6).withUnsafeBytes {
                try Tensor([2, 3], .float32, from: $0, strides: strides)
            }
        }
    }

    /// The examples of FIPS 180-2. The second needs an extra block for its length.
    @Test func sha256() {
        let long = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"
        #expect(
            ["abc", long].map { PortableSHA256.digest(of: Data($0.utf8)).hexadecimal } == [
                "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
                "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1",
            ])
    }
}
