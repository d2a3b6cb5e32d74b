#if canImport(CoreVideo) && canImport(CoreMedia)
    import CoreMedia
    import CoreVideo
    import D3Core
    import Foundation
    import ImageIO

    extension RGBImage {
        /// A copy of a buffer, turned upright. It may be a camera's 8-bit YCbCr 4:2:0, of video or
        /// full range, or BGRA or ARGB. The buffer is not retained.
        public init(_ buffer: CVPixelBuffer, orientation: CGImagePropertyOrientation = .up) throws {
            guard CVPixelBufferLockBaseAddress(buffer, .readOnly) == kCVReturnSuccess else {
                throw D3Error(.media, "the pixel buffer cannot be locked for reading")
            }
            defer { _ = CVPixelBufferUnlockBaseAddress(buffer, .readOnly) }
            let (width, height) = (CVPixelBufferGetWidth(buffer), CVPixelBufferGetHeight(buffer))
            let format = CVPixelBufferGetPixelFormatType(buffer)
            switch format {
            case kCVPixelFormatType_32BGRA, kCVPixelFormatType_32ARGB:
                let row = CVPixelBufferGetBytesPerRow(buffer)
                try self.init(
                    copying: bytes(at: CVPixelBufferGetBaseAddress(buffer), count: height * row),
                    width: width, height: height, bytesPerRow: row,
                    layout: format == kCVPixelFormatType_32BGRA ? .bgra : .argb,
                    orientation: Orientation(orientation))
            case kCVPixelFormatType_420YpCbCr8BiPlanarVideoRange,
                kCVPixelFormatType_420YpCbCr8BiPlanarFullRange:
                self = try YCbCrFrame(
                    size: PixelSize(height: height, width: width), luma: plane(0, of: buffer),
                    chroma: plane(1, of: buffer), matrix: matrix(of: buffer),
                    isFullRange: format == kCVPixelFormatType_420YpCbCr8BiPlanarFullRange
                ).image(orientation: Orientation(orientation))
            default:
                throw D3Error(
                    .media,
                    "the pixel buffer is neither 8-bit YCbCr 4:2:0 nor BGRA; ask its source for "
                        + "kCVPixelFormatType_32BGRA")
            }
        }
    }

    private func bytes(at start: UnsafeMutableRawPointer?, count: Int) throws
        -> UnsafeRawBufferPointer
    {
        guard let start else { throw D3Error(.media, "the pixel buffer has no pixels in memory") }
        return UnsafeRawBufferPointer(start: start, count: count)
    }

    private func plane(_ index: Int, of buffer: CVPixelBuffer) throws -> YCbCrFrame.Plane {
        let row = CVPixelBufferGetBytesPerRowOfPlane(buffer, index)
        let count = row * CVPixelBufferGetHeightOfPlane(buffer, index)
        return (try bytes(at: CVPixelBufferGetBaseAddressOfPlane(buffer, index), count: count), row)
    }

    private func matrix(of buffer: CVPixelBuffer) -> YCbCrFrame.Matrix? {
        let known: [String: YCbCrFrame.Matrix] = [
            kCVImageBufferYCbCrMatrix_ITU_R_601_4 as String: .bt601,
            kCVImageBufferYCbCrMatrix_ITU_R_709_2 as String: .bt709,
            kCVImageBufferYCbCrMatrix_ITU_R_2020 as String: .bt2020,
        ]
        let name = CVBufferCopyAttachment(buffer, kCVImageBufferYCbCrMatrixKey, nil) as? String
        return name.flatMap { known[$0] }
    }

    extension Watch {
        /// Offers a camera's frame at its own time. Only the frames that are needed are copied, and
        /// none is retained, since holding buffers starves the capture.
        public func push(_ sample: CMSampleBuffer, orientation: CGImagePropertyOrientation = .up)
            throws
        {
            guard let buffer = CMSampleBufferGetImageBuffer(sample) else {
                throw D3Error(.media, "the sample buffer holds no image")
            }
            let time = CMTimeGetSeconds(CMSampleBufferGetPresentationTimeStamp(sample))
            try push(RGBImage(buffer, orientation: orientation), at: time)
        }
    }
#endif
