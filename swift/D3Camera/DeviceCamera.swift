#if canImport(AVFoundation)
    import AVFoundation
    import D3Core
    import Foundation

    /// The device's camera at 720p, for a `CameraMonitor`. For a session of your own, use
    /// ``CameraFeed``.
    public actor DeviceCamera: FrameSource {
        /// For an `AVCaptureVideoPreviewLayer`. Leave its configuration to this actor.
        public nonisolated(unsafe) let session = AVCaptureSession()

        private let position: AVCaptureDevice.Position
        private let executor = QueueExecutor("session")
        private var attached: (input: AVCaptureDeviceInput, feed: CameraFeed)?

        public nonisolated var unownedExecutor: UnownedSerialExecutor {
            executor.asUnownedSerialExecutor()
        }

        /// A device with no camera at that position, such as a Mac, uses its default one.
        public init(position: AVCaptureDevice.Position = .back) {
            self.position = position
        }

        public func requestAccess() async -> Bool {
            await AVCaptureDevice.requestAccess(for: .video)
        }

        public func start(feeding watch: Watch) throws {
            stop()
            guard
                let device = AVCaptureDevice.default(
                    .builtInWideAngleCamera, for: .video, position: position)
                    ?? AVCaptureDevice.default(for: .video)
            else { throw D3Error(.media, "there is no camera; in a simulator, use ScriptedCamera") }
            let input = try AVCaptureDeviceInput(device: device)
            let feed = CameraFeed(watch, device: device)
            guard session.canAddInput(input), session.canAddOutput(feed.output) else {
                throw D3Error(.media, "the camera cannot be used")
            }
            session.addInput(input)
            session.addOutput(feed.output)
            attached = (input, feed)
            if session.canSetSessionPreset(.hd1280x720) { session.sessionPreset = .hd1280x720 }
            session.startRunning()
        }

        public func stop() {
            guard let (input, feed) = attached else { return }
            session.stopRunning()
            session.removeInput(input)
            session.removeOutput(feed.output)
            attached = nil
        }
    }
#endif
