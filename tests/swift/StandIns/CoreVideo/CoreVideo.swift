@_exported import CoreGraphics

public typealias OSType = UInt32
public typealias CVReturn = Int32
public typealias CVImageBuffer = CVBuffer
public typealias CVPixelBuffer = CVImageBuffer

public let kCVReturnSuccess: CVReturn = 0
public let kCVPixelFormatType_32ARGB: OSType = 0x20
public let kCVPixelFormatType_32BGRA: OSType = 0x4247_5241
public let kCVPixelFormatType_420YpCbCr8BiPlanarVideoRange: OSType = 0x3432_3076
public let kCVPixelFormatType_420YpCbCr8BiPlanarFullRange: OSType = 0x3432_3066
public var kCVPixelBufferPixelFormatTypeKey: CFString { "PixelFormatType" }
public var kCVImageBufferYCbCrMatrixKey: CFString { "CVImageBufferYCbCrMatrix" }
public var kCVImageBufferYCbCrMatrix_ITU_R_601_4: CFString { "ITU_R_601_4" }
public var kCVImageBufferYCbCrMatrix_ITU_R_709_2: CFString { "ITU_R_709_2" }
public var kCVImageBufferYCbCrMatrix_ITU_R_2020: CFString { "ITU_R_2020" }

public enum CVAttachmentMode: UInt32 {
    case shouldNotPropagate, shouldPropagate
}

public struct CVPixelBufferLockFlags: OptionSet, Sendable {
    public static let readOnly = Self(rawValue: 1)

    public let rawValue: UInt64

    public init(rawValue: UInt64) {
        self.rawValue = rawValue
    }
}

public class CVBuffer {
    /// Each lock and unlock, in order.
    package fileprivate(set) var standInLog: [String] = []
    package var standInMatrix: CFString?

    fileprivate let width: Int
    fileprivate let height: Int
    fileprivate let format: OSType
    fileprivate let planes: [(start: UnsafeMutableRawPointer, rows: Int, bytesPerRow: Int)]
    fileprivate var isLocked: Bool { standInLog.last?.hasPrefix("lock") == true }

    /// Takes four bytes a pixel.
    package convenience init(standInPixels pixels: [UInt8], width: Int, height: Int, format: OSType)
    {
        self.init([(pixels, height)], width: width, height: height, format: format)
    }

    package convenience init(
        standInLuma luma: [UInt8], chroma: [UInt8], width: Int, height: Int, format: OSType
    ) {
        self.init(
            [(luma, height), (chroma, (height + 1) / 2)], width: width, height: height,
            format: format)
    }

    /// Pads each row with rubbish, and each plane's by another amount.
    private init(_ planes: [([UInt8], rows: Int)], width: Int, height: Int, format: OSType) {
        (self.width, self.height, self.format) = (width, height, format)
        self.planes = planes.enumerated().map { index, plane in
            let (bytes, rows) = plane
            let (used, padded) = (bytes.count / rows, bytes.count / rows + 24 + 8 * index)
            let start = UnsafeMutableRawPointer.allocate(byteCount: rows * padded, alignment: 64)
            memset(start, 0xAB, rows * padded)
            for row in 0..<rows {
                memcpy(start + row * padded, Array(bytes[(row * used)...].prefix(used)), used)
            }
            return (start, rows, padded)
        }
    }

    deinit {
        for plane in planes { plane.start.deallocate() }
    }
}

public func CVPixelBufferLockBaseAddress(
    _ pixelBuffer: CVPixelBuffer, _ lockFlags: CVPixelBufferLockFlags
) -> CVReturn {
    pixelBuffer.standInLog.append("lock \(lockFlags.rawValue)")
    return kCVReturnSuccess
}

public func CVPixelBufferUnlockBaseAddress(
    _ pixelBuffer: CVPixelBuffer, _ unlockFlags: CVPixelBufferLockFlags
) -> CVReturn {
    pixelBuffer.standInLog.append("unlock \(unlockFlags.rawValue)")
    return kCVReturnSuccess
}

public func CVPixelBufferGetBaseAddress(_ pixelBuffer: CVPixelBuffer) -> UnsafeMutableRawPointer? {
    pixelBuffer.isLocked && pixelBuffer.planes.count == 1 ? pixelBuffer.planes[0].start : nil
}

public func CVPixelBufferGetBytesPerRow(_ pixelBuffer: CVPixelBuffer) -> Int {
    pixelBuffer.planes[0].bytesPerRow
}
public func CVPixelBufferGetWidth(_ pixelBuffer: CVPixelBuffer) -> Int { pixelBuffer.width }
public func CVPixelBufferGetHeight(_ pixelBuffer: CVPixelBuffer) -> Int { pixelBuffer.height }
public func CVPixelBufferGetPixelFormatType(_ pixelBuffer: CVPixelBuffer) -> OSType {
    pixelBuffer.format
}

public func CVPixelBufferGetBaseAddressOfPlane(_ pixelBuffer: CVPixelBuffer, _ planeIndex: Int)
    -> UnsafeMutableRawPointer?
{
    pixelBuffer.isLocked && pixelBuffer.planes.count > 1
        ? pixelBuffer.planes[planeIndex].start : nil
}

public func CVPixelBufferGetBytesPerRowOfPlane(_ pixelBuffer: CVPixelBuffer, _ planeIndex: Int)
    -> Int
{
    pixelBuffer.planes[planeIndex].bytesPerRow
}

public func CVPixelBufferGetHeightOfPlane(_ pixelBuffer: CVPixelBuffer, _ planeIndex: Int) -> Int {
    pixelBuffer.planes[planeIndex].rows
}

public func CVBufferCopyAttachment(
    _ buffer: CVBuffer, _ key: CFString, _ attachmentMode: UnsafeMutablePointer<CVAttachmentMode>?
) -> CFTypeRef? {
    key == kCVImageBufferYCbCrMatrixKey ? buffer.standInMatrix : nil
}
