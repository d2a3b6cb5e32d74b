@_exported import CoreVideo

public struct CMTime: Sendable {
    public var value: Int64
    public var timescale: Int32

    public init(value: Int64, timescale: Int32) {
        (self.value, self.timescale) = (value, timescale)
    }
}

public struct CMTimeRange: Sendable {
    public var start: CMTime
    public var duration: CMTime

    public init(start: CMTime, duration: CMTime) {
        (self.start, self.duration) = (start, duration)
    }
}

public class CMSampleBuffer {
    fileprivate let image: CVImageBuffer?
    fileprivate let time: CMTime

    package init(standInImage image: CVImageBuffer?, time: CMTime) {
        (self.image, self.time) = (image, time)
    }
}

/// An invalid time gives NaN.
public func CMTimeGetSeconds(_ time: CMTime) -> Float64 {
    time.timescale > 0 ? Double(time.value) / Double(time.timescale) : .nan
}

public func CMSampleBufferGetImageBuffer(_ sbuf: CMSampleBuffer) -> CVImageBuffer? { sbuf.image }
public func CMSampleBufferGetPresentationTimeStamp(_ sbuf: CMSampleBuffer) -> CMTime { sbuf.time }
