// swift-tools-version: 6.0
import PackageDescription

// Whether this toolchain can build any test. The bare compiler cannot be asked: on a Mac, only
// SwiftPM gives it the path to Swift Testing.
let package = Package(name: "Probe", targets: [.testTarget(name: "Probe", path: "Sources")])
