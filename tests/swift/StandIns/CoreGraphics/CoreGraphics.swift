@_exported import Foundation

public typealias CFString = NSString
public typealias CFURL = NSURL
public typealias CFDictionary = NSDictionary
public typealias CFTypeRef = AnyObject

public struct CGAffineTransform: Sendable {
    public var a, b, c, d, tx, ty: CGFloat

    public init(a: CGFloat, b: CGFloat, c: CGFloat, d: CGFloat, tx: CGFloat, ty: CGFloat) {
        (self.a, self.b, self.c, self.d, self.tx, self.ty) = (a, b, c, d, tx, ty)
    }
}

public enum CGImageAlphaInfo: UInt32 {
    case none, premultipliedLast, premultipliedFirst, last, first, noneSkipLast, noneSkipFirst
}

public class CGColorSpace {
    public static var sRGB: CFString { "kCGColorSpaceSRGB" }

    public init?(name: CFString) {
        guard name == Self.sRGB else { return nil }
    }
}

public class CGImage {
    public let width: Int
    public let height: Int
    fileprivate let rgba: [UInt8]

    /// The alpha is not premultiplied.
    package init(standInRGBA rgba: [UInt8], width: Int, height: Int) {
        (self.rgba, self.width, self.height) = (rgba, width, height)
    }
}

public class CGContext {
    private let pixels: UnsafeMutableRawBufferPointer
    private let bounds: CGRect
    private let bytesPerRow: Int

    /// Takes only 8-bit RGB with a last byte that is skipped.
    public init?(
        data: UnsafeMutableRawPointer?, width: Int, height: Int, bitsPerComponent: Int,
        bytesPerRow: Int, space: CGColorSpace, bitmapInfo: UInt32
    ) {
        guard let data, bitsPerComponent == 8, bytesPerRow >= 4 * width,
            bitmapInfo == CGImageAlphaInfo.noneSkipLast.rawValue
        else { return nil }
        pixels = UnsafeMutableRawBufferPointer(start: data, count: height * bytesPerRow)
        bounds = CGRect(x: 0, y: 0, width: width, height: height)
        self.bytesPerRow = bytesPerRow
    }

    public func makeImage() -> CGImage? {
        let (width, height) = (Int(bounds.width), Int(bounds.height))
        var rgba: [UInt8] = []
        for row in 0..<height { rgba += pixels.dropFirst(row * bytesPerRow).prefix(4 * width) }
        for alpha in stride(from: 3, to: rgba.count, by: 4) { rgba[alpha] = 255 }
        return CGImage(standInRGBA: rgba, width: width, height: height)
    }

    /// Blends the image over what is there, and leaves rubbish in the skipped byte.
    public func draw(_ image: CGImage, in rect: CGRect, byTiling: Bool = false) {
        precondition(
            rect == bounds && rect.size == CGSize(width: image.width, height: image.height))
        for pixel in 0..<image.width * image.height {
            let place = pixel / image.width * bytesPerRow + pixel % image.width * 4
            let alpha = Int(image.rgba[4 * pixel + 3])
            for channel in 0..<3 {
                let (over, under) = (
                    Int(image.rgba[4 * pixel + channel]), Int(pixels[place + channel])
                )
                pixels[place + channel] = UInt8((over * alpha + under * (255 - alpha)) / 255)
            }
            pixels[place + 3] = 7
        }
    }
}
