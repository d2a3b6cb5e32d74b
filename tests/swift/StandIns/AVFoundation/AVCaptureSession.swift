public struct AVMediaType: Hashable, Sendable {
    public static let video = Self()
}

/// The cameras of the machine that a test pretends to be.
package final class StandInCameras: Sendable {
    @TaskLocal package static var current = StandInCameras([])

    fileprivate let positions: [AVCaptureDevice.Position]
    fileprivate let isAllowed: Bool

    package init(_ positions: [AVCaptureDevice.Position], isAllowed: Bool = true) {
        (self.positions, self.isAllowed) = (positions, isAllowed)
    }
}

extension AVCaptureDevice {
    public enum Position: Int, Sendable {
        case unspecified, back, front
    }

    public struct DeviceType: Sendable {
        public static let builtInWideAngleCamera = Self()
    }

    public static func requestAccess(for mediaType: AVMediaType) async -> Bool {
        StandInCameras.current.isAllowed
    }

    public static func `default`(for mediaType: AVMediaType) -> AVCaptureDevice? {
        StandInCameras.current.positions.first.map(device)
    }

    public static func `default`(
        _ deviceType: DeviceType, for mediaType: AVMediaType?, position: Position
    ) -> AVCaptureDevice? {
        StandInCameras.current.positions.first { $0 == position }.map(device)
    }

    private static func device(at position: Position) -> AVCaptureDevice {
        let device = AVCaptureDevice()
        device.standInPosition = position
        return device
    }
}

public class AVCaptureInput: NSObject {}

public class AVCaptureDeviceInput: AVCaptureInput {
    public let device: AVCaptureDevice

    public init(device: AVCaptureDevice) throws {
        self.device = device
    }
}

/// It takes one camera and one output, and traps where Apple's raises an exception.
public class AVCaptureSession: NSObject {
    public struct Preset: Equatable, Sendable {
        public static let high = Self(name: "high")
        public static let hd1280x720 = Self(name: "720")

        let name: String
    }

    public var sessionPreset = Preset.high
    public private(set) var inputs: [AVCaptureInput] = []
    public private(set) var outputs: [AVCaptureOutput] = []
    public private(set) var isRunning = false

    public func canSetSessionPreset(_ preset: Preset) -> Bool { true }
    public func canAddInput(_ input: AVCaptureInput) -> Bool { inputs.isEmpty }
    public func canAddOutput(_ output: AVCaptureOutput) -> Bool { outputs.isEmpty }
    public func removeInput(_ input: AVCaptureInput) { inputs.removeAll { $0 === input } }
    public func removeOutput(_ output: AVCaptureOutput) { outputs.removeAll { $0 === output } }
    public func startRunning() { isRunning = true }
    public func stopRunning() { isRunning = false }

    public func addInput(_ input: AVCaptureInput) {
        precondition(canAddInput(input))
        inputs.append(input)
    }

    public func addOutput(_ output: AVCaptureOutput) {
        precondition(canAddOutput(output))
        outputs.append(output)
    }
}
