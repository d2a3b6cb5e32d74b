#if STAND_INS
    import AVFoundation
    import D3Camera
    import ImageIO
    import Testing

    @Suite(.needsFixtures, .timeLimit(.minutes(2))) struct CameraEdge {
        let stored: RGBImage
        /// Pillow's, for the tags 1 to 8.
        let upright: [RGBImage]

        init() throws {
            let fixture = try Fixtures.json("orientations")
            stored = try fixture[at: "stored"].image()
            upright = try fixture[at: "upright"].list.map { try $0.image() }
        }

        @Test(arguments: UInt32(1)...8)
        func everySourceIsTurnedUpright(tag: UInt32) throws {
            let orientation = try #require(CGImagePropertyOrientation(rawValue: tag))
            let expected = upright[Int(tag) - 1]
            let rgba = stored.bytes(as: .rgba)
            let image = CGImage(standInRGBA: rgba, width: stored.width, height: stored.height)
            #expect(try RGBImage(image, orientation: orientation) == expected)

            for format in [kCVPixelFormatType_32BGRA, kCVPixelFormatType_32ARGB] {
                let buffer = stored.buffer(format)
                #expect(try RGBImage(buffer, orientation: orientation) == expected)
                #expect(buffer.standInLog == ["lock 1", "unlock 1"])
            }

            let scratch = try Scratch()
            let header = [UInt8(stored.width), UInt8(stored.height), tag == 1 ? 0 : UInt8(tag)]
            try Data(header + rgba).write(to: scratch["photo"])
            #expect(try RGBImage(contentsOf: scratch["photo"]) == expected)
        }

        @Test func transparencyGoesOnWhite() throws {
            let image = CGImage(standInRGBA: [0, 0, 0, 0, 255, 0, 0, 51], width: 2, height: 1)
            #expect(try RGBImage(image).rgb == [255, 255, 255, 255, 204, 204])
        }

        @Test func whatCannotBeReadIsRefused() async throws {
            await expectError(.media, "kCVPixelFormatType_32BGRA") {
                try RGBImage(stored.buffer(0x3276_7579))  // 4:2:2
            }
            for name in ["absent.png", "request.json"] {
                await expectError(.media, name) { try RGBImage(contentsOf: Fixtures.url(name)) }
            }
        }

        @Test func theFeedCopiesOnlyTheFramesThatItNeedsAndKeepsNone() async throws {
            let rig = try Rig()
            #expect(rig.feed.output.alwaysDiscardsLateVideoFrames)
            var read = 0
            for tick in 0...45 {
                var buffer = CVPixelBuffer(
                    standInLuma: Array(repeating: 16 + UInt8(tick), count: 2_048),
                    chroma: Array(repeating: 128, count: 1_024), width: 64, height: 32,
                    format: rig.feed.output.standInFormat)
                rig.deliver(buffer, tick: tick)
                read += buffer.standInLog.count / 2
                let isReleased = isKnownUniquelyReferenced(&buffer)
                #expect(isReleased)
            }
            #expect(read == 4)
            let look = try await rig.watch.nextLook()
            #expect(look?.frames == [0, 17, 35, 52].map { .flat($0) } && look?.time == 1.5)
        }

        /// The angle that levels the camera, the one that the connection has applied, and the tag.
        @Test(arguments: [
            [0, 0, 1], [90, 0, 6], [180, 0, 3], [270, 0, 8], [90, 90, 1], [90, 180, 8],
        ])
        func theFeedLevelsItsFrames(angles: [Int]) async throws {
            let rig = try Rig()
            rig.camera.standInAngle = CGFloat(angles[0])
            rig.connection.videoRotationAngle = CGFloat(angles[1])
            let frame = try RGBImage(
                width: 64, height: 32, rgb: (0..<6_144).map { UInt8($0 % 251) })
            let buffer = frame.buffer(kCVPixelFormatType_32BGRA)
            for tick in [0, 45] { rig.deliver(buffer, tick: tick) }
            let orientation = try #require(CGImagePropertyOrientation(rawValue: UInt32(angles[2])))
            #expect(
                try await rig.watch.nextLook()?.frames[0]
                    == RGBImage(buffer, orientation: orientation))
        }

        @Test func heatSlowsTheWatch() throws {
            let rig = try Rig()
            let slowdowns = [ProcessInfo.ThermalState.fair, .serious, .critical, .nominal].map {
                heat in
                StandInHeat.$state.withValue(heat) {
                    rig.deliver(stored.buffer(kCVPixelFormatType_32BGRA), tick: 0)
                }
                return rig.watch.slowdown
            }
            #expect(slowdowns == [1, 2, 4, 1])
        }

        @Test func aFrameThatCannotBeReadEndsTheWatch() async throws {
            let rig = try Rig()
            rig.deliver(nil, tick: 0)
            await expectError(.media, "holds no image") { try await rig.watch.summary() }
        }
    }

    /// A camera at 30 frames a second, feeding a watch.
    private struct Rig {
        let camera = AVCaptureDevice()
        let connection = AVCaptureConnection()
        let bundle: Scratch
        let watch: Watch
        let feed: CameraFeed

        init() throws {
            var options = Watch.Options()
            options.timeout = nil
            bundle = try .publishedBundle()
            watch = try Watch(bundle.model(), rules: ["r": Rule("?")], options: options)
            feed = CameraFeed(watch, device: camera)
        }

        func deliver(_ buffer: CVPixelBuffer?, tick: Int) {
            let sample = CMSampleBuffer(
                standInImage: buffer, time: CMTime(value: Int64(tick), timescale: 30))
            feed.output.standInDeliver(sample, from: connection)
        }
    }

    extension RGBImage {
        fileprivate func buffer(_ format: OSType) -> CVPixelBuffer {
            let pixels = bytes(as: format == kCVPixelFormatType_32ARGB ? .argb : .bgra)
            return CVPixelBuffer(
                standInPixels: pixels, width: width, height: height, format: format)
        }
    }
#endif
