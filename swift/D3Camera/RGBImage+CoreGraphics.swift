#if canImport(CoreGraphics) && canImport(ImageIO)
    import CoreGraphics
    import D3Core
    import Foundation
    import ImageIO

    extension RGBImage {
        /// The image as a viewer shows it: upright, in sRGB, and with transparency on white.
        public init(_ image: CGImage, orientation: CGImagePropertyOrientation = .up) throws {
            let (width, height) = (image.width, image.height)
            try Self.checkSize(width: width, height: height)
            var pixels = [UInt8](repeating: 255, count: width * height * 4)
            self = try pixels.withUnsafeMutableBytes { page in
                guard let context = Self.context(over: page, width: width, height: height) else {
                    throw D3Error(.media, "Core Graphics cannot draw \(width) x \(height)")
                }
                context.draw(image, in: CGRect(x: 0, y: 0, width: width, height: height))
                return try RGBImage(
                    copying: UnsafeRawBufferPointer(page), width: width, height: height,
                    bytesPerRow: width * 4, layout: .rgba, orientation: Orientation(orientation))
            }
        }

        /// The first image in a file of any type that the system reads, turned as its tag says.
        public init(contentsOf file: URL) throws {
            guard let source = CGImageSourceCreateWithURL(file as CFURL, nil),
                let image = CGImageSourceCreateImageAtIndex(source, 0, nil)
            else { throw D3Error(.media, "\(file.path) is missing, damaged or not an image") }
            let properties = CGImageSourceCopyPropertiesAtIndex(source, 0, nil) as? [CFString: Any]
            let tag = (properties?[kCGImagePropertyOrientation] as? NSNumber)?.uint32Value ?? 1
            try self.init(image, orientation: CGImagePropertyOrientation(rawValue: tag) ?? .up)
        }

        /// A copy to show, as with SwiftUI's `Image(decorative:scale:)`.
        public var cgImage: CGImage? {
            var pixels = [UInt8](repeating: 255, count: width * height * 4)
            for index in rgb.indices { pixels[index + index / 3] = rgb[index] }
            return pixels.withUnsafeMutableBytes {
                Self.context(over: $0, width: width, height: height)?.makeImage()
            }
        }

        private static func context(
            over page: UnsafeMutableRawBufferPointer, width: Int, height: Int
        ) -> CGContext? {
            CGColorSpace(name: CGColorSpace.sRGB).flatMap {
                CGContext(
                    data: page.baseAddress, width: width, height: height, bitsPerComponent: 8,
                    bytesPerRow: width * 4, space: $0,
                    bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue)
            }
        }
    }

    extension RGBImage.Orientation {
        /// A tag that is out of range is ignored, as a viewer ignores it.
        init(_ orientation: CGImagePropertyOrientation) {
            self = Self(rawValue: orientation.rawValue) ?? .up
        }
    }
#endif
