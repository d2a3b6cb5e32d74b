import Testing

@testable import D3Core

@Suite struct VideoFileTests {
    @Test func framesAreChosenAsInPython() throws {
        for item in try Fixtures.shared("sampling")[at: "cases"].list {
            let stamps: [Double] = item[at: "runs"].list.flatMap { run in
                let (first, step) = (run.list[0].number!, run.list[1].number!)
                return (0..<run.list[2].integer!).map { first + Double($0) * step }
            }
            let file = VideoFile(
                rate: item[at: "rate"].number!, seconds: item[at: "end"].number ?? .nan, aspect: 2)
            // Each frame's colour is its number.
            let video = try file.sample(maxPixels: nil) { visit in
                for (index, stamp) in stamps.enumerated() {
                    try visit(stamp) {
                        let colour = [UInt8(index / 256), UInt8(index % 256), 0]
                        return try RGBImage(
                            width: 64, height: 32,
                            rgb: Array(repeatElement(colour, count: 2_048).joined()))
                    }
                }
            }
            let indices = video.frames.map { Int($0.rgb[0]) * 256 + Int($0.rgb[1]) }
            let errors = zip(video.timestamps!, item[at: "times"].list).map { abs($0 - $1.number!) }
            #expect(indices == item[at: "indices"].ints, "\(item[at: "name"])")
            #expect(errors.allSatisfy { $0 <= 1e-6 }, "\(item[at: "name"])")
            let asked = try FrameChoice(total: indices.count, timestamps: video.timestamps)
            #expect(asked.times == video.timestamps)
        }
    }

    @Test func aSteadyFileIsDecodedOnceAndOnlyItsChosenFramesAreConverted() throws {
        var (passes, converted) = (0, 0)
        let video = try VideoFile(rate: 30, seconds: 3, aspect: 2).sample(maxPixels: 2_048) {
            visit in
            passes += 1
            for index in 0..<90 {
                try visit(Double(index) / 30) {
                    converted += 1
                    return .flat(9, width: 128, height: 64)
                }
            }
        }
        #expect(
            passes == 1 && converted == 6 && video.frames == Array(repeating: .flat(9), count: 6))
    }

    @Test func aFileWithoutFramesIsRefused() async {
        await expectError(.media, "no frames") {
            try VideoFile(rate: 0, seconds: .nan, aspect: .nan).sample(maxPixels: nil) { _ in }
        }
    }

    @Test func planesThatAreTooSmallAreRefused() async {
        await expectError(.media, "do not hold") {
            try [UInt8](repeating: 0, count: 9).withUnsafeBytes {
                _ = try YCbCrFrame(
                    size: PixelSize(height: 3, width: 3), luma: ($0, 3), chroma: ($0, 3),
                    matrix: nil,
                    isFullRange: true)
            }
        }
    }
}
