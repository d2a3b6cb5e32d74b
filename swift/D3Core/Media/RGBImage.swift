import Foundation

/// An upright image or video frame: sRGB, three bytes a pixel, rows from the top.
public struct RGBImage: Sendable {
    /// The order of the bytes of one pixel. A fourth byte is ignored.
    public enum Layout: Sendable {
        case rgb, rgba, bgra, argb
    }

    /// How stored pixels must be turned to be upright. The cases and their values are those of
    /// EXIF and of `CGImagePropertyOrientation`.
    public enum Orientation: UInt32, Sendable, CaseIterable {
        case up = 1
        case upMirrored, down, downMirrored, leftMirrored, right, rightMirrored, left
    }

    public let width: Int
    public let height: Int
    public let rgb: [UInt8]

    /// An image from tightly packed RGB bytes.
    public init(width: Int, height: Int, rgb: [UInt8]) throws {
        try Self.checkSize(width: width, height: height)
        guard rgb.count == width * height * 3 else {
            throw D3Error(
                .media, "\(width) x \(height) needs \(width * height * 3) bytes, not \(rgb.count)")
        }
        self.init(size: PixelSize(height: height, width: width), rgb: rgb)
    }

    /// Copies an image out of a buffer whose rows may be padded, turning it upright.
    public init(
        copying bytes: UnsafeRawBufferPointer, width: Int, height: Int, bytesPerRow: Int,
        layout: Layout, orientation: Orientation = .up
    ) throws {
        try Self.checkSize(width: width, height: height)
        let pixel = layout == .rgb ? 3 : 4
        let (lastRow, overflows) = bytesPerRow.multipliedReportingOverflow(by: height - 1)
        guard let source = bytes.bindMemory(to: UInt8.self).baseAddress, !overflows,
            bytesPerRow >= width * pixel, lastRow <= bytes.count - width * pixel
        else {
            throw D3Error(
                .media,
                "\(bytes.count) bytes in rows of \(bytesPerRow) do not hold \(width) x \(height) "
                    + "pixels of \(layout)")
        }
        let (red, green, blue) = layout.channels
        let (isTurned, flipsColumns, flipsRows) = orientation.moves
        let start = (flipsColumns ? (width - 1) * pixel : 0) + (flipsRows ? lastRow : 0)
        let (x, y) = (flipsColumns ? -pixel : pixel, flipsRows ? -bytesPerRow : bytesPerRow)
        let (across, down) = isTurned ? (y, x) : (x, y)
        let size = PixelSize(height: isTurned ? width : height, width: isTurned ? height : width)
        let rgb = [UInt8](filling: width * height * 3) { target in
            var target = target
            for row in 0..<size.height {
                var offset = start + row * down
                let end = target + size.width * 3
                while target != end {
                    target[0] = source[offset &+ red]
                    target[1] = source[offset &+ green]
                    target[2] = source[offset &+ blue]
                    target += 3
                    offset &+= across
                }
            }
        }
        self.init(size: size, rgb: rgb)
    }

    init(size: PixelSize, rgb: [UInt8]) {
        (width, height, self.rgb) = (size.width, size.height, rgb)
    }

    package var size: PixelSize { PixelSize(height: height, width: width) }

    /// Refuses a size before anything is allocated for it.
    package static func checkSize(width: Int, height: Int) throws {
        let most = 120_000_000
        guard width > 0, height > 0 else {
            throw D3Error(.media, "\(width) x \(height) has no pixels")
        }
        guard width <= most / height else {
            throw D3Error(.limit, "\(width) x \(height) is over \(most) pixels; scale it down")
        }
    }
}

extension RGBImage: Equatable {
    public static func == (left: Self, right: Self) -> Bool {
        left.size == right.size && memcmp(left.rgb, right.rgb, left.rgb.count) == 0
    }
}

extension RGBImage: CustomStringConvertible {
    public var description: String { "RGBImage(\(size))" }
}

extension RGBImage.Layout {
    fileprivate var channels: (red: Int, green: Int, blue: Int) {
        switch self {
        case .rgb, .rgba: (0, 1, 2)
        case .bgra: (2, 1, 0)
        case .argb: (1, 2, 3)
        }
    }
}

extension RGBImage.Orientation {
    /// Whether stored rows become columns, and which stored axes are read backwards.
    var moves: (isTurned: Bool, flipsColumns: Bool, flipsRows: Bool) {
        switch self {
        case .up: (false, false, false)
        case .upMirrored: (false, true, false)
        case .down: (false, true, true)
        case .downMirrored: (false, false, true)
        case .leftMirrored: (true, false, false)
        case .right: (true, false, true)
        case .rightMirrored: (true, true, true)
        case .left: (true, true, false)
        }
    }
}

extension Array where Element: BitwiseCopyable {
    /// An array of `count` elements, every one of which `fill` must write.
    init(filling count: Int, _ fill: (UnsafeMutablePointer<Element>) -> Void) {
        self.init(unsafeUninitializedCapacity: count) { buffer, initialized in
            buffer.baseAddress.map(fill)
            initialized = count
        }
    }
}
