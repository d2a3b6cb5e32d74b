@_exported import CoreMedia

public class CALayer {}

public class AVCaptureDevice: NSObject {
    /// How far its frames must be turned clockwise to be level.
    package var standInAngle: CGFloat = 0
    package var standInPosition = Position.unspecified

    public class RotationCoordinator: NSObject {
        public private(set) weak var device: AVCaptureDevice?
        public var videoRotationAngleForHorizonLevelCapture: CGFloat { device?.standInAngle ?? 0 }

        public init(device: AVCaptureDevice, previewLayer: CALayer?) {
            self.device = device
        }
    }
}

public class AVCaptureConnection: NSObject {
    public var videoRotationAngle: CGFloat = 0
}

public class AVCaptureOutput: NSObject {}

/// Apple's method is optional, so a misspelt one compiles there and is never called. Here it fails.
public protocol AVCaptureVideoDataOutputSampleBufferDelegate: NSObjectProtocol {
    func captureOutput(
        _ output: AVCaptureOutput, didOutput sampleBuffer: CMSampleBuffer,
        from connection: AVCaptureConnection)
}

public class AVCaptureVideoDataOutput: AVCaptureOutput {
    public var videoSettings: [String: Any]! = [:]
    public var alwaysDiscardsLateVideoFrames = false

    private weak var delegate: (any AVCaptureVideoDataOutputSampleBufferDelegate)?
    private var queue: DispatchQueue?

    public func setSampleBufferDelegate(
        _ sampleBufferDelegate: (any AVCaptureVideoDataOutputSampleBufferDelegate)?,
        queue sampleBufferCallbackQueue: DispatchQueue?
    ) {
        (delegate, queue) = (sampleBufferDelegate, sampleBufferCallbackQueue)
    }

    /// The format that a camera would deliver: YCbCr, unless it is asked for another.
    package var standInFormat: OSType {
        videoSettings[kCVPixelBufferPixelFormatTypeKey as String] as? OSType
            ?? kCVPixelFormatType_420YpCbCr8BiPlanarVideoRange
    }

    package func standInDeliver(_ sample: CMSampleBuffer, from connection: AVCaptureConnection) {
        queue?.sync { delegate?.captureOutput(self, didOutput: sample, from: connection) }
    }
}

// Foundation has these only on Apple's systems.
extension ProcessInfo {
    public enum ThermalState: Int, Sendable {
        case nominal, fair, serious, critical
    }

    public static let thermalStateDidChangeNotification = Notification.Name("standInHeat")

    public var thermalState: ThermalState { StandInHeat.state }
}

package enum StandInHeat {
    @TaskLocal package static var state = ProcessInfo.ThermalState.nominal
}
