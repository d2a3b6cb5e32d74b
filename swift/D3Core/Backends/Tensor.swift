import Foundation

/// A dense, row-major array of floats.
package struct Tensor: Sendable {
    package enum Precision: Sendable {
        case float16, float32

        package var size: Int { self == .float16 ? 2 : 4 }

        func decode(_ bytes: UnsafeRawBufferPointer) -> [Float] {
            [Float](filling: bytes.count / size) { floats in
                guard let start = bytes.baseAddress else { return }
                if self == .float32 {
                    memcpy(floats, start, bytes.count)
                } else {
                    Half.widen(start, to: floats, count: bytes.count / size)
                }
            }
        }
    }

    package let shape: [Int]
    package let precision: Precision
    package private(set) var bytes: [UInt8]

    /// A tensor of zeros.
    package init(_ shape: [Int], _ precision: Precision) {
        self.shape = shape
        self.precision = precision
        bytes = [UInt8](repeating: 0, count: shape.reduce(precision.size, *))
    }

    package var floats: [Float] { bytes.withUnsafeBytes(precision.decode) }

    /// Overwrites elements from `index` on, rounding them if the tensor is float16.
    package mutating func write(_ floats: [Float], at index: Int) {
        floats.withUnsafeBytes { write($0, of: .float32, at: index) }
    }

    mutating func write(_ source: UnsafeRawBufferPointer, of given: Precision, at index: Int) {
        let count = source.count / given.size
        precondition(index >= 0 && (index + count) * precision.size <= bytes.count)
        bytes.withUnsafeMutableBytes { [precision] buffer in
            guard let from = source.baseAddress, let start = buffer.baseAddress else { return }
            let target = start + index * precision.size
            switch (given, precision) {
            case (.float32, .float16): Half.narrow(from, to: target, count: count)
            case (.float16, .float32): Half.widen(from, to: target, count: count)
            default: target.copyMemory(from: from, byteCount: source.count)
            }
        }
    }

    /// A matrix's first rows, and the elements of the others.
    func split(atRow count: Int) -> (head: Tensor, rest: [Float]) {
        var head = Tensor([count, shape[1]], precision)
        let end = head.bytes.count
        head.bytes = Array(bytes[..<end])
        return (head, bytes[end...].withUnsafeBytes(precision.decode))
    }

    /// Lends out the elements of a float32 tensor, to be filled in place.
    mutating func withFloats(_ body: (UnsafeMutablePointer<Float>) -> Void) {
        precondition(precision == .float32)
        bytes.withUnsafeMutableBytes { buffer in
            buffer.withMemoryRebound(to: Float.self) { _ = $0.baseAddress.map(body) }
        }
    }
}

// Core ML pads rows as it likes: an output of 188 elements has been seen with a stride of 192.
extension Tensor {
    /// Copies a tensor out of storage whose `strides` count elements.
    package init(
        _ shape: [Int], _ precision: Precision, from storage: UnsafeRawBufferPointer, strides: [Int]
    ) throws {
        let runs = try Runs(shape, strides, element: precision.size, capacity: storage.count)
        self.init(shape, precision)
        bytes.withUnsafeMutableBytes { dense in
            runs.visit { packed, strided in
                UnsafeMutableRawBufferPointer(rebasing: dense[packed])
                    .copyMemory(from: UnsafeRawBufferPointer(rebasing: storage[strided]))
            }
        }
    }

    /// Copies the tensor into storage whose `strides` count elements, and zeroes any padding.
    package func copy(into storage: UnsafeMutableRawBufferPointer, strides: [Int]) throws {
        let runs = try Runs(shape, strides, element: precision.size, capacity: storage.count)
        if storage.count > bytes.count { storage.initializeMemory(as: UInt8.self, repeating: 0) }
        bytes.withUnsafeBytes { dense in
            runs.visit { packed, strided in
                UnsafeMutableRawBufferPointer(rebasing: storage[strided])
                    .copyMemory(from: UnsafeRawBufferPointer(rebasing: dense[packed]))
            }
        }
    }
}

/// The stretches of bytes that are contiguous both in a dense tensor and in strided storage.
private struct Runs {
    private var length: Int
    private var offsets = [0]

    init(_ shape: [Int], _ strides: [Int], element: Int, capacity: Int) throws {
        let reach = zip(shape, strides).reduce(1.0) { $0 + (Double($1.0) - 1) * Double($1.1) }
        guard shape.count == strides.count, shape.allSatisfy({ $0 > 0 }),
            strides.allSatisfy({ $0 > 0 }), reach * Double(element) <= Double(capacity)
        else {
            throw D3Error(
                .graph, "\(capacity) bytes cannot hold the shape \(shape) with strides \(strides)")
        }
        var axes = zip(shape, strides).filter { count, _ in count > 1 }
        length = element
        while let (count, stride) = axes.last, stride * element == length {
            length *= count
            axes.removeLast()
        }
        for (count, stride) in axes {
            offsets = offsets.flatMap { start in (0..<count).map { start + $0 * stride * element } }
        }
    }

    func visit(_ body: (_ packed: Range<Int>, _ strided: Range<Int>) -> Void) {
        for (index, offset) in offsets.enumerated() {
            body(index * length..<(index + 1) * length, offset..<offset + length)
        }
    }
}
