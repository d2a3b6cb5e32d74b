import D3Core
import Foundation

public struct SHA256 {
    public static func hash<D: DataProtocol>(data: D) -> SHA256Digest {
        SHA256Digest(bytes: PortableSHA256.digest(of: Data(data)))
    }
}

public struct SHA256Digest: Sequence {
    fileprivate let bytes: [UInt8]

    public func makeIterator() -> Array<UInt8>.Iterator { bytes.makeIterator() }
}
