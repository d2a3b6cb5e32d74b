import Foundation

/// Stands in for D3Core's, whose file would bring in the rest of the package.
protocol TextTokenizer {}

private let target = FuzzTarget(rawValue: ProcessInfo.processInfo.environment["TARGET"]!)!

@_cdecl("LLVMFuzzerInitialize")
public func writeSeeds(_: UnsafeRawPointer, _: UnsafeRawPointer) -> CInt {
    for (index, seed) in target.seeds.enumerated() {
        try! seed.write(to: URL(filePath: "\(target)/seed-\(index)"))
    }
    return 0
}

@_cdecl("LLVMFuzzerTestOneInput")
public func check(_ bytes: UnsafeRawPointer, _ count: Int) -> CInt {
    _ = try! target.check(Data(bytes: bytes, count: count))
    return 0
}
