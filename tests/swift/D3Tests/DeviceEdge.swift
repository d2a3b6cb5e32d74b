#if STAND_INS
    import AVFoundation
    import D3Camera
    import D3CoreML
    import ImageIO
    import Testing
    import UIKit

    @Suite(.timeLimit(.minutes(2))) struct DeviceEdge {
        let videoRange = kCVPixelFormatType_420YpCbCr8BiPlanarVideoRange

        /// The standards' codes for red, green and blue, which are rounded, so a level may be lost.
        @Test func yCbCrFollowsItsMatrixAndRange() throws {
            let full = kCVPixelFormatType_420YpCbCr8BiPlanarFullRange
            let bt601: [UInt8] = [81, 90, 240, 145, 54, 34, 41, 240, 110]
            let cases: [(CFString?, OSType, [UInt8])] = [
                (kCVImageBufferYCbCrMatrix_ITU_R_601_4, videoRange, bt601),
                (nil, videoRange, bt601),
                (
                    kCVImageBufferYCbCrMatrix_ITU_R_709_2, videoRange,
                    [63, 102, 240, 173, 42, 26, 32, 240, 118]
                ),
                (
                    kCVImageBufferYCbCrMatrix_ITU_R_2020, videoRange,
                    [74, 97, 240, 164, 47, 25, 29, 240, 119]
                ),
                (
                    kCVImageBufferYCbCrMatrix_ITU_R_601_4, full,
                    [76, 85, 255, 150, 44, 21, 29, 255, 107]
                ),
            ]
            for (matrix, format, codes) in cases {
                // Odd sides. Blocks are red, green, blue and red, so each has its own chroma.
                let (blocks, pixels) = ([0, 1, 2, 0], [0, 0, 1, 0, 0, 1, 2, 2, 0])
                let buffer = CVPixelBuffer(
                    standInLuma: pixels.map { codes[3 * $0] },
                    chroma: blocks.flatMap { [codes[3 * $0 + 1], codes[3 * $0 + 2]] },
                    width: 3, height: 3, format: format)
                buffer.standInMatrix = matrix
                let expected: [Int] = pixels.flatMap { lit in (0..<3).map { $0 == lit ? 255 : 0 } }
                let rgb = try RGBImage(buffer).rgb
                #expect(
                    zip(rgb, expected).allSatisfy { abs(Int($0) - $1) <= 1 }, "\(codes): \(rgb)")
                #expect(try RGBImage(buffer, orientation: .down).rgb[3..<6] == rgb[21..<24])
                #expect(buffer.standInLog.suffix(2) == ["lock 1", "unlock 1"])
            }
        }

        @Test func anImageComesBackFromCoreGraphics() throws {
            let image = try RGBImage(width: 3, height: 2, rgb: Array(0..<18))
            #expect(try RGBImage(#require(image.cgImage)) == image)
        }

        /// A track's matrix, and the corner where it shows the stored top left.
        @Test(arguments: [
            ([1.0, 0, 0, 1], "top left"), ([-1, 0, 0, 1], "top right"),
            ([-1, 0, 0, -1], "bottom right"), ([1, 0, 0, -1], "bottom left"),
            ([0, 1, 1, 0], "top left"), ([0, 1, -1, 0], "top right"),
            ([0, -1, -1, 0], "bottom right"), ([0, -1, 1, 0], "bottom left"),
        ])
        func aFileIsShownAsAPlayerShowsIt(transform: [Double], corner: String) async throws {
            let video = try await video {
                $0.transform = transform
                $0.luma[0] = 235
            }
            let frame = video.frames[0]
            let column = corner.hasSuffix("left") ? 0 : frame.width - 1
            let row = corner.hasPrefix("top") ? 0 : frame.height - 1
            #expect(frame.width == (transform[0] == 0 ? 32 : 64))
            #expect(frame.rgb[3 * (row * frame.width + column)] == 255)
            #expect(video.timestamps == [0, 0.1, 0.2, 0.3])
        }

        @Test func widePixelsAreStretched() async throws {
            #expect(try await video { $0.shownWidth = 96 }.frames[0].width == 96)
        }

        @Test func anUnreadableFileIsNamed() async {
            await expectError(.media, "clip.mov") { try await video { $0.isCutShort = true } }
            await expectError(.media, "no video track") { try await video { $0.milliseconds = [] } }
            await expectError(.media, "absent.mov") {
                try await Video(contentsOf: Fixtures.url("absent.mov"))
            }
        }

        @Test func theCameraStartsAgainAndFallsBackOnAnother() async throws {
            let watch = try Watch(ScriptedModel([:]), rules: ["r": Rule("?")])
            let camera = DeviceCamera()
            let machines: [[AVCaptureDevice.Position]] = [[.front, .back], [.unspecified]]
            for positions in machines {
                try await StandInCameras.$current.withValue(StandInCameras(positions)) {
                    try await camera.start(feeding: watch)
                }
                let input = camera.session.inputs.first as? AVCaptureDeviceInput
                #expect(camera.session.isRunning && input?.device.standInPosition == positions.last)
            }
            await camera.stop()
            #expect(!camera.session.isRunning && camera.session.outputs.isEmpty)
            await expectError(.media, "no camera") { try await camera.start(feeding: watch) }
        }

        @MainActor @Test func theMonitorHearsTheSystem() async throws {
            let model = ScriptedModel(["r": [Answer(noul: 0)]])
            let monitor = CameraMonitor(model)
            var options = Watch.Options()
            options.timeout = nil
            let running = StandInCameras.$current.withValue(StandInCameras([.back])) {
                Task { await monitor.run(["r": Rule("?")], options: options) }
            }
            let heat = ProcessInfo.thermalStateDidChangeNotification
            let steps: [(Notification.Name, ProcessInfo.ThermalState, CameraMonitor.Status)] = [
                (UIApplication.willResignActiveNotification, .fair, .paused),
                (UIApplication.didBecomeActiveNotification, .fair, .watching),
                (heat, .critical, .tooHot), (heat, .serious, .watching),
            ]
            try await until { monitor.status == .watching }
            for (name, state, status) in steps {
                StandInHeat.$state.withValue(state) {
                    NotificationCenter.default.post(name: name, object: nil)
                }
                try await until { monitor.status == status }
            }
            running.cancel()
            await running.value
            await StandInCameras.$current.withValue(StandInCameras([], isAllowed: false)) {
                await monitor.run(["r": Rule("?")])
            }
            #expect(monitor.status == .denied)
        }

        @Test(.needsFixtures) func aModelOpensFromASource() async throws {
            let model = try await DecisionModel(from: .folder(Fixtures.url("int8")))
            #expect(model.name == "sample")
        }

        private func video(_ configure: (inout StandInMovie) -> Void) async throws -> Video {
            var movie = StandInMovie()
            movie.milliseconds = [0, 100, 200, 300]
            configure(&movie)
            let scratch = try Scratch()
            defer { withExtendedLifetime(scratch) {} }
            try JSONEncoder().encode(movie).write(to: scratch["clip.mov"])
            return try await Video(contentsOf: scratch["clip.mov"])
        }
    }
#endif
