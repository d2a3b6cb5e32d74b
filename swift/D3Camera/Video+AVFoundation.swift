#if canImport(AVFoundation)
    import AVFoundation
    import D3Core
    import Foundation
    import ImageIO

    extension Video {
        /// The frames that Python would take from a file: two a second, from 4 to 32, upright and
        /// at the size that the model sees. In a video of over 16 seconds they are further apart,
        /// as `timestamps` shows.
        ///
        /// - Parameters:
        ///   - file: A video that the system plays.
        ///   - maxPixels: The most pixels of each frame. Give the model's, or it resizes again.
        public init(contentsOf file: URL, maxPixels: Int? = nil) async throws {
            do {
                let asset = AVURLAsset(url: file)
                guard let track = try await asset.loadTracks(withMediaType: .video).first else {
                    throw D3Error(.media, "it has no video track")
                }
                let turn = try await track.load(.preferredTransform)
                let size = try await track.load(.naturalSize)
                let isTurned = abs(turn.b) > abs(turn.a)
                let video = VideoFile(
                    rate: Double(try await track.load(.nominalFrameRate)),
                    seconds: CMTimeGetSeconds(try await track.load(.timeRange).duration),
                    aspect: Double(isTurned ? size.height / size.width : size.width / size.height))
                let orientation = RGBImage.Orientation(
                    a: Double(turn.a), b: Double(turn.b), c: Double(turn.c), d: Double(turn.d))
                self = try await TrackReader().sample(
                    video, track: track, of: asset, orientation: orientation, maxPixels: maxPixels)
            } catch  where !(error is CancellationError) {
                throw D3Error(
                    (error as? D3Error)?.kind ?? .media,
                    "cannot read \(file.path): \(error.localizedDescription)")
            }
        }
    }

    /// Decodes on a queue of its own, since that blocks.
    private actor TrackReader {
        private let executor = QueueExecutor("video")

        nonisolated var unownedExecutor: UnownedSerialExecutor {
            executor.asUnownedSerialExecutor()
        }

        func sample(
            _ video: VideoFile, track: AVAssetTrack, of asset: AVAsset,
            orientation: RGBImage.Orientation, maxPixels: Int?
        ) throws -> Video {
            let turn = CGImagePropertyOrientation(rawValue: orientation.rawValue) ?? .up
            return try video.sample(maxPixels: maxPixels) { visit in
                let reader = try AVAssetReader(asset: asset)
                let output = AVAssetReaderTrackOutput(track: track, outputSettings: settings)
                output.alwaysCopiesSampleData = false
                guard reader.canAdd(output) else { throw D3Error(.media, "it cannot be decoded") }
                reader.add(output)
                let hasStarted = reader.startReading()
                defer { reader.cancelReading() }
                while hasStarted, let sample = output.copyNextSampleBuffer() {
                    guard let buffer = CMSampleBufferGetImageBuffer(sample) else { continue }
                    try visit(CMTimeGetSeconds(CMSampleBufferGetPresentationTimeStamp(sample))) {
                        try RGBImage(buffer, orientation: turn)
                    }
                }
                guard reader.status == .completed else {
                    throw reader.error ?? D3Error(.media, "it is damaged or cut short")
                }
            }
        }

        /// The decoder's own layout, so that only the chosen frames are converted. Naming the
        /// colours has HDR and wide colour brought into them.
        private var settings: [String: Any] {
            [
                kCVPixelBufferPixelFormatTypeKey as String:
                    kCVPixelFormatType_420YpCbCr8BiPlanarVideoRange,
                AVVideoColorPropertiesKey: [
                    AVVideoColorPrimariesKey: AVVideoColorPrimaries_ITU_R_709_2,
                    AVVideoTransferFunctionKey: AVVideoTransferFunction_ITU_R_709_2,
                    AVVideoYCbCrMatrixKey: AVVideoYCbCrMatrix_ITU_R_709_2,
                ],
            ]
        }
    }
#endif
