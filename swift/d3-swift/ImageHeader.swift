import D3Core
import Foundation

extension PixelSize {
    /// The size of a PNG or JPEG, from its header, so that tokens can be counted with no decoder.
    /// Its orientation does not matter: an image has as many tokens when it is turned.
    init(ofImageAt file: URL) throws {
        let header = Header(bytes: [UInt8](try contents(of: file)))
        guard let size = header.png ?? header.jpeg else {
            throw D3Error(.media, "\(file.path) is not a PNG or a JPEG; convert it to one")
        }
        self = size
    }
}

private struct Header {
    let bytes: [UInt8]

    var png: PixelSize? {
        guard bytes.starts(with: [0x89, 0x50, 0x4E, 0x47]), let width = number(at: 16, length: 4),
            let height = number(at: 20, length: 4)
        else { return nil }
        return PixelSize(height: height, width: width)
    }

    var jpeg: PixelSize? {
        guard bytes.starts(with: [0xFF, 0xD8]) else { return nil }
        var offset = 2
        while let marker = number(at: offset), marker >= 0xFF00, let length = number(at: offset + 2)
        {
            // Markers C0 to CF start a frame, but for three that hold tables.
            if (0xFFC0...0xFFCF).contains(marker), ![0xFFC4, 0xFFC8, 0xFFCC].contains(marker),
                let height = number(at: offset + 5), let width = number(at: offset + 7)
            {
                return PixelSize(height: height, width: width)
            }
            offset += marker == 0xFFFF ? 1 : 2 + length
        }
        return nil
    }

    private func number(at offset: Int, length: Int = 2) -> Int? {
        guard offset + length <= bytes.count else { return nil }
        return bytes[offset..<offset + length].reduce(0) { $0 << 8 | Int($1) }
    }
}
