/// A frame as cameras and decoders make it: a plane of 8-bit luma, and one of Cb and Cr in turn, at
/// half its width and height.
package struct YCbCrFrame {
    /// The weights of red and blue in luma.
    package struct Matrix: Sendable {
        package static let bt601 = Self(red: 0.299, blue: 0.114)
        package static let bt709 = Self(red: 0.2126, blue: 0.0722)
        package static let bt2020 = Self(red: 0.2627, blue: 0.0593)

        let red: Double
        let blue: Double
    }

    package typealias Plane = (bytes: UnsafeRawBufferPointer, bytesPerRow: Int)

    private let size: PixelSize
    private let luma: Plane
    private let chroma: Plane
    private let matrix: Matrix
    private let isFullRange: Bool

    /// Without a matrix, it has the usual one for its size.
    package init(size: PixelSize, luma: Plane, chroma: Plane, matrix: Matrix?, isFullRange: Bool)
        throws
    {
        try RGBImage.checkSize(width: size.width, height: size.height)
        func holds(_ plane: Plane, rows: Int, columns: Int) -> Bool {
            (columns...max(columns, plane.bytes.count)).contains(plane.bytesPerRow)
                && (rows - 1) * plane.bytesPerRow + columns <= plane.bytes.count
        }
        guard holds(luma, rows: size.height, columns: size.width),
            holds(chroma, rows: (size.height + 1) / 2, columns: size.width + size.width % 2)
        else { throw D3Error(.media, "the planes do not hold \(size) pixels of YCbCr 4:2:0") }
        (self.size, self.luma, self.chroma, self.isFullRange) = (size, luma, chroma, isFullRange)
        self.matrix = matrix ?? (min(size.width, size.height) > 576 ? .bt709 : .bt601)
    }

    /// Each four pixels share their chroma, which the model's far smaller frames cannot show.
    package func image(orientation: RGBImage.Orientation) throws -> RGBImage {
        let rgb = [UInt8](filling: size.width * size.height * 3) { convert(into: $0) }
        if orientation == .up { return RGBImage(size: size, rgb: rgb) }
        return try rgb.withUnsafeBytes {
            try RGBImage(
                copying: $0, width: size.width, height: size.height, bytesPerRow: size.width * 3,
                layout: .rgb, orientation: orientation)
        }
    }

    private func convert(into rgb: UnsafeMutablePointer<UInt8>) {
        // Whole numbers, with 16 bits of fraction.
        func fixed(_ value: Double, span: Double) -> Int {
            Int((value * (isFullRange ? 1 : 255 / span) * 65_536).rounded())
        }
        func level(_ value: Int) -> UInt8 { UInt8(clamping: value &>> 16) }
        let (red, blue) = (2 * (1 - matrix.red), 2 * (1 - matrix.blue))
        let green = 1 - matrix.red - matrix.blue
        let (gain, black) = (fixed(1, span: 219), isFullRange ? 0 : 16)
        let (redByCr, blueByCb) = (fixed(red, span: 224), fixed(blue, span: 224))
        let greenByCr = fixed(red * matrix.red / green, span: 224)
        let greenByCb = fixed(blue * matrix.blue / green, span: 224)
        var pixel = rgb
        for row in 0..<size.height {
            let (lumaRow, chromaRow) = (row * luma.bytesPerRow, row / 2 * chroma.bytesPerRow)
            for column in 0..<size.width {
                let pair = chromaRow &+ (column & ~1)
                let cb = Int(chroma.bytes[pair]) &- 128
                let cr = Int(chroma.bytes[pair &+ 1]) &- 128
                let grey: Int = (Int(luma.bytes[lumaRow &+ column]) &- black) &* gain &+ 32_768
                pixel[0] = level(grey &+ redByCr &* cr)
                pixel[1] = level(grey &- greenByCr &* cr &- greenByCb &* cb)
                pixel[2] = level(grey &+ blueByCb &* cb)
                pixel += 3
            }
        }
    }
}
