@_exported import D3Core

#if canImport(AVFoundation)
    import AVFoundation
    import Foundation
    import ImageIO

    /// Feeds a ``Watch`` from a capture session, which the app owns along with the permission.
    ///
    ///     let feed = CameraFeed(watch, device: camera)  // keep it for as long as it should run
    ///     session.addOutput(feed.output)
    ///
    /// Frames are turned level with the horizon, and late ones are dropped. The watch takes half its
    /// looks while the device's thermal state is serious, and a quarter while it is critical.
    public final class CameraFeed: NSObject, AVCaptureVideoDataOutputSampleBufferDelegate {
        /// The output to add to the session.
        public let output = AVCaptureVideoDataOutput()

        private let watch: Watch
        private let rotation: AVCaptureDevice.RotationCoordinator

        /// - Parameters:
        ///   - watch: Where the frames go. If one cannot be read, it ends with that error.
        ///   - device: The session's camera, which says which way is up.
        public init(_ watch: Watch, device: AVCaptureDevice) {
            self.watch = watch
            rotation = AVCaptureDevice.RotationCoordinator(device: device, previewLayer: nil)
            super.init()
            output.alwaysDiscardsLateVideoFrames = true
            // The camera's own layout. For BGRA, the system would convert even the unneeded frames.
            output.videoSettings = [
                kCVPixelBufferPixelFormatTypeKey as String:
                    kCVPixelFormatType_420YpCbCr8BiPlanarVideoRange
            ]
            output.setSampleBufferDelegate(self, queue: DispatchQueue(label: "d3-apple.camera"))
        }

        public func captureOutput(
            _ output: AVCaptureOutput, didOutput sampleBuffer: CMSampleBuffer,
            from connection: AVCaptureConnection
        ) {
            watch.slowdown =
                switch ProcessInfo.processInfo.thermalState {
                case .critical: 4
                case .serious: 2
                default: 1
                }
            // The connection may already have turned the frame part of the way.
            let degrees =
                rotation.videoRotationAngleForHorizonLevelCapture - connection.videoRotationAngle
            let orientation: CGImagePropertyOrientation =
                switch (degrees + 360).truncatingRemainder(dividingBy: 360) {
                case 45..<135: .right
                case 135..<225: .down
                case 225..<315: .left
                default: .up
                }
            do {
                try watch.push(sampleBuffer, orientation: orientation)
            } catch {
                watch.finish(throwing: error)
            }
        }
    }
#endif
