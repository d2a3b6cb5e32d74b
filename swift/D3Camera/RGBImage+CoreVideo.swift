#if canImport(CoreVideo) && canImport(CoreMedia)
    import CoreMedia
    import CoreVideo
    import D3Core
    import ImageIO

    extension RGBImage {
        /// A copy of a BGRA or ARGB buffer, turned upright. The buffer is not retained.
        public init(_ buffer: CVPixelBuffer, orientation: CGImagePropertyOrientation = .up) throws {
            let layout: Layout
            switch CVPixelBufferGetPixelFormatType(buffer) {
            case kCVPixelFormatType_32BGRA: layout = .bgra
            case kCVPixelFormatType_32ARGB: layout = .argb
            default:
                throw D3Error(
                    .media,
                    "the pixel buffer is not BGRA; ask its source for kCVPixelFormatType_32BGRA")
            }
            guard CVPixelBufferLockBaseAddress(buffer, .readOnly) == kCVReturnSuccess else {
                throw D3Error(.media, "the pixel buffer cannot be locked for reading")
            }
            defer { _ = CVPixelBufferUnlockBaseAddress(buffer, .readOnly) }
            guard let start = CVPixelBufferGetBaseAddress(buffer) else {
                throw D3Error(.media, "the pixel buffer has no pixels in memory")
            }
            let height = CVPixelBufferGetHeight(buffer)
            let row = CVPixelBufferGetBytesPerRow(buffer)
            try self.init(
                copying: UnsafeRawBufferPointer(start: start, count: height * row),
                width: CVPixelBufferGetWidth(buffer), height: height, bytesPerRow: row,
                layout: layout, orientation: Orientation(orientation))
        }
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
