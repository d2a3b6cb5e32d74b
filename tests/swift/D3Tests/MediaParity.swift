import Testing

@testable import D3Core

@Suite(.needsFixtures) struct MediaParity {
    @Test func sizes() throws {
        for each in try Fixtures.json("sizes").list {
            let source = PixelSize(
                height: each[at: "height"].integer!, width: each[at: "width"].integer!)
            let cap = each[at: "cap"].integer
            let grid =
                if let count = each[at: "frames"].integer {
                    try? Grid(frame: source, count: count, maxPixels: cap)
                } else {
                    try? Grid(image: source, maxPixels: cap)
                }
            let size = grid.map { JSON.array([.integer($0.size.height), .integer($0.size.width)]) }
            #expect(size ?? .null == each[at: "size"], "\(each)")
        }
    }

    @Test func chosenFramesAndTheirLabels() throws {
        for each in try Fixtures.json("frame-choices").list {
            let frames = Array(
                repeating: PixelSize(height: 32, width: 32), count: each[at: "total"].integer!)
            let times = each[at: "timestamps"].array?.map { $0.number! }
            let shape = try MediaShape.all(images: [], videos: [(frames, times)], maxPixels: nil)[0]
            #expect(shape.choice?.indices == each[at: "indices"].ints)
            #expect(
                shape.pairTimes?.map(PromptTemplate.label)
                    == each[at: "labels"].list.map { $0.string! })
        }
    }

    @Test func resizedPixels() throws {
        #if arch(x86_64)
            let allowed = 0
        #else
            let allowed = 1  // A C compiler may fuse the multiplications in Pillow's weights.
        #endif
        for pair in try Fixtures.json("resizes").list {
            let (source, expected) = try (pair.list[0].image(), pair.list[1].image())
            let resized = source.resized(to: expected.size)
            #expect(resized.rgb.count == expected.rgb.count)
            let gap = zip(resized.rgb, expected.rgb).reduce(0) {
                max($0, abs(Int($1.0) - Int($1.1)))
            }
            #expect(gap <= allowed, "\(source) to \(expected)")
        }
    }

    @Test(arguments: [RGBImage.Layout.rgb, .rgba, .bgra, .argb])
    func paddedBuffersInEveryOrientation(layout: RGBImage.Layout) throws {
        let fixture = try Fixtures.json("orientations")
        let stored = try fixture[at: "stored"].image()
        let rows = stored.bytes(as: layout, padding: 5)
        for (orientation, upright) in zip(
            RGBImage.Orientation.allCases, fixture[at: "upright"].list)
        {
            let image = try rows.dropLast(5).withUnsafeBytes {
                try RGBImage(
                    copying: $0, width: stored.width, height: stored.height,
                    bytesPerRow: rows.count / stored.height, layout: layout,
                    orientation: orientation)
            }
            #expect(try image == upright.image(), "\(orientation)")
        }
    }

    @Test func pairsArePackedIntoTheSameCalls() throws {
        for each in try Fixtures.json("packings").list {
            let calls = VisionCall.plan(
                sizes: each[at: "sizes"].ints, buckets: each[at: "buckets"].ints,
                towerWidth: each[at: "width"].integer!)
            let expected = each[at: "calls"].list.map {
                VisionCall(bucket: $0.list[0].integer!, pairs: $0.list[1].ints)
            }
            #expect(calls == expected)
        }
    }
}

extension RGBImage {
    /// Opaque pixels in another layout, with rubbish after each row.
    func bytes(as layout: Layout, padding: Int = 0) -> [UInt8] {
        (0..<width * height).flatMap { pixel -> [UInt8] in
            let colour = Array(rgb[3 * pixel..<3 * pixel + 3])
            let bytes: [UInt8] =
                switch layout {
                case .rgb: colour
                case .rgba: colour + [255]
                case .bgra: colour.reversed() + [255]
                case .argb: [255] + colour
                }
            return bytes + repeatElement(0xAB, count: (pixel + 1) % width == 0 ? padding : 0)
        }
    }
}
