import Testing

@testable import D3Core

struct MotionCases {
    @Test func theGateDecidesAsPythonsDoes() throws {
        let cases = try Fixtures.shared("motion")[at: "cases"].list
        #expect(!cases.isEmpty)
        for each in cases {
            var gate = try MotionGate(
                crop: box(each[at: "crop"]), masks: each[at: "masks"].list.map(box))
            var (moved, patches, frame) = ("", [JSON](), RGBImage.flat(0))
            for (number, time) in each[at: "times"].list.enumerated() {
                frame = paint(each, frame: number)
                moved += gate.moved(in: frame, at: time.number!) ? "1" : "0"
                patches.append(.integer(gate.learnt!.background.moved.count { $0 }))
            }
            let background = try #require(gate.learnt?.background)
            let found: JSON = [
                "moved": .string(moved), "moved_patches": .array(patches),
                "last_frame_sum": sum(frame.rgb), "usual_sum": sum(background.usual),
                "limits_sum": sum(background.limits),
            ]
            #expect(found == each[at: "expected"], "\(each[at: "name"])")
        }
    }

    private func sum(_ values: [some BinaryInteger]) -> JSON {
        .integer(values.reduce(0) { $0 + Int($1) })
    }

    private func box(_ json: JSON) throws -> Box {
        let edges = json.list.map { $0.number! }
        return try Box((edges[0]...edges[2], edges[1]...edges[3]), as: "box")
    }

    /// As tests/golden/README.md describes it.
    private func paint(_ scene: JSON, frame: Int) -> RGBImage {
        let size = scene[at: "sizes"].list.map(\.ints).last { $0[0] <= frame }!
        let (width, height) = (size[1], size[2])
        var rgb = [UInt8](repeating: 0, count: width * height * 3)
        for layer in scene[at: "layers"].list {
            let (frames, box) = (layer[at: "frames"].ints, layer[at: "box"].ints)
            guard (frames[0]..<frames[1]).contains(frame) else { continue }
            let age = frame - frames[0]
            let shift = layer[at: "move"].ints.map { $0 * age }
            let colour = layer[at: "colour"].ints.map { $0 + age * layer[at: "fade"].integer! }
            let (noise, grain) = (layer[at: "noise"].integer!, layer[at: "grain"].integer!)
            let columns = (box[0] + shift[0]..<box[2] + shift[0]).clamped(to: 0..<width)
            for y in (box[1] + shift[1]..<box[3] + shift[1]).clamped(to: 0..<height) {
                let row = y / grain * 19_349_663 + frame * 2_654_435_761
                var index = 3 * columns.lowerBound
                while index < 3 * columns.upperBound {  // A `for` is far slower in a debug build.
                    var hash = row + index / 3 / grain * 73_856_093 + index % 3 * 83_492_791
                    hash &= 0xFFFF_FFFF
                    hash = (hash ^ hash &>> 15) &* 2_246_822_519 & 0xFFFF_FFFF
                    let level = colour[index % 3] + (hash ^ hash &>> 13) % (2 * noise + 1) - noise
                    rgb[3 * y * width + index] = level < 0 ? 0 : level > 255 ? 255 : UInt8(level)
                    index += 1
                }
            }
        }
        return RGBImage(size: PixelSize(height: height, width: width), rgb: rgb)
    }
}
