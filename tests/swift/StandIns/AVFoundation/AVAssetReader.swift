public let AVVideoColorPropertiesKey = "AVVideoColorPropertiesKey"
public let AVVideoColorPrimariesKey = "ColorPrimaries"
public let AVVideoTransferFunctionKey = "TransferFunction"
public let AVVideoYCbCrMatrixKey = "YCbCrMatrix"
public let AVVideoColorPrimaries_ITU_R_709_2 = "ITU_R_709_2"
public let AVVideoTransferFunction_ITU_R_709_2 = "ITU_R_709_2"
public let AVVideoYCbCrMatrix_ITU_R_709_2 = "ITU_R_709_2"

/// What a video file holds here, as JSON: one plane of luma, shown at each of some times.
package struct StandInMovie: Codable {
    package var width = 64, height = 32
    package var shownWidth = 64.0
    package var luma = [UInt8](repeating: 128, count: 64 * 32)
    package var milliseconds: [Int64] = []
    package var rate: Float = 10
    package var transform: [Double] = [1, 0, 0, 1]
    package var isCutShort = false

    package init() {}
}

public class AVAsset: NSObject {
    fileprivate var file: URL?

    public func loadTracks(withMediaType mediaType: AVMediaType) async throws -> [AVAssetTrack] {
        let movie = try JSONDecoder().decode(StandInMovie.self, from: Data(contentsOf: file!))
        return movie.milliseconds.isEmpty ? [] : [AVAssetTrack(movie)]
    }
}

public class AVURLAsset: AVAsset {
    public init(url: URL) {
        super.init()
        file = url
    }
}

public class AVPartialAsyncProperty<Root> {}

public class AVAsyncProperty<Root, Value>: AVPartialAsyncProperty<Root> {
    fileprivate let read: (StandInMovie) -> Value

    fileprivate init(_ read: @escaping (StandInMovie) -> Value) {
        self.read = read
    }
}

extension AVPartialAsyncProperty where Root: AVAssetTrack {
    public static var nominalFrameRate: AVAsyncProperty<Root, Float> { .init(\.rate) }

    public static var naturalSize: AVAsyncProperty<Root, CGSize> {
        .init { CGSize(width: $0.shownWidth, height: Double($0.height)) }
    }

    public static var preferredTransform: AVAsyncProperty<Root, CGAffineTransform> {
        .init {
            let m = $0.transform.map { CGFloat($0) }
            return CGAffineTransform(a: m[0], b: m[1], c: m[2], d: m[3], tx: 0, ty: 0)
        }
    }

    public static var timeRange: AVAsyncProperty<Root, CMTimeRange> {
        .init {
            let end = $0.milliseconds.last! + Int64(1_000 / $0.rate)
            return CMTimeRange(
                start: CMTime(value: 0, timescale: 1),
                duration: CMTime(value: end, timescale: 1_000))
        }
    }
}

public class AVAssetTrack: NSObject {
    fileprivate let movie: StandInMovie

    fileprivate init(_ movie: StandInMovie) {
        self.movie = movie
    }

    public func load<T>(_ property: AVAsyncProperty<AVAssetTrack, T>) async throws -> T {
        property.read(movie)
    }
}

public class AVAssetReader: NSObject {
    public enum Status: Int, Sendable {
        case unknown, reading, completed, failed, cancelled
    }

    public fileprivate(set) var status = Status.unknown
    public var error: (any Error)? { status == .failed ? CocoaError(.fileReadCorruptFile) : nil }

    public init(asset: AVAsset) throws {}

    public func canAdd(_ output: AVAssetReaderOutput) -> Bool { status == .unknown }
    public func add(_ output: AVAssetReaderOutput) { output.reader = self }
    public func cancelReading() { status = .cancelled }

    public func startReading() -> Bool {
        status = .reading
        return true
    }
}

public class AVAssetReaderOutput: NSObject {
    public var alwaysCopiesSampleData = true

    fileprivate weak var reader: AVAssetReader?
    fileprivate var movie = StandInMovie()
    fileprivate var format: OSType = 0
    private var next = -1

    /// The first has no image, as a marker has none.
    public func copyNextSampleBuffer() -> CMSampleBuffer? {
        precondition(reader?.status == .reading)
        defer { next += 1 }
        if next < 0 {
            return CMSampleBuffer(standInImage: nil, time: CMTime(value: 0, timescale: 0))
        }
        guard next < movie.milliseconds.count else {
            reader?.status = movie.isCutShort ? .failed : .completed
            return nil
        }
        let buffer = CVPixelBuffer(
            standInLuma: movie.luma, chroma: [UInt8](repeating: 128, count: movie.luma.count / 2),
            width: movie.width, height: movie.height, format: format)
        return CMSampleBuffer(
            standInImage: buffer, time: CMTime(value: movie.milliseconds[next], timescale: 1_000))
    }
}

public class AVAssetReaderTrackOutput: AVAssetReaderOutput {
    public init(track: AVAssetTrack, outputSettings: [String: Any]?) {
        super.init()
        movie = track.movie
        format = outputSettings?[kCVPixelBufferPixelFormatTypeKey as String] as? OSType ?? 0
    }
}
