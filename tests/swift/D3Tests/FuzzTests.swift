import Foundation
import Testing

/// The quick, seeded form of `tests/swift/Fuzz/run.sh`.
struct FuzzTests {
    @Test(arguments: [(FuzzTarget.json, 3_000), (.vocabulary, 300), (.text, 1_000)])
    func damagedInputIsRefusedOrHandledFaithfully(target: FuzzTarget, runs: Int) {
        var generator = Seeded(state: 3)
        let seeds = target.seeds.map(Array.init)
        var accepted = 0
        for run in 0..<runs {
            var bytes = seeds[run % seeds.count]
            for _ in 0...run % 3 { damage(&bytes, using: &generator) }
            #expect(throws: Never.self, "\(Data(bytes).base64EncodedString())") {
                if try target.check(Data(bytes)) { accepted += 1 }
            }
        }
        #expect(accepted > runs / 100)
    }

    private func damage(_ bytes: inout [UInt8], using generator: inout Seeded) {
        guard let place = bytes.indices.randomElement(using: &generator) else { return }
        let piece = bytes[place...].prefix(.random(in: 1...6, using: &generator))
        switch Int.random(in: 0..<8, using: &generator) {
        case 0: bytes.removeSubrange(place...)
        case 1, 2: bytes.removeSubrange(piece.indices)
        case 3, 4: bytes[place] = .random(in: 0...255, using: &generator)
        default: bytes.insert(contentsOf: piece, at: .random(in: bytes.indices, using: &generator))
        }
    }
}
