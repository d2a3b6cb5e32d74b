// swift-tools-version: 6.0
import PackageDescription

// Code behind `#if canImport(CoreML)` is not even type-checked on Linux. With D3_STAND_INS=1, small
// modules take the names of Apple's, so that it is compiled and tested there. Use a scratch path
// of its own for that, as `make test-swift` does: SwiftPM does not see that `canImport` changed.
#if os(Linux)
    let usesStandIns = Context.environment["D3_STAND_INS"] == "1"
#else
    let usesStandIns = false
#endif

let standIns: KeyValuePairs<String, [String]> = [
    "CoreML": [],
    "CryptoKit": ["D3Core"],
    "CoreGraphics": [],
    "ImageIO": ["CoreGraphics"],
    "CoreVideo": ["CoreGraphics"],
    "CoreMedia": ["CoreVideo"],
    "AVFoundation": ["CoreMedia"],
    "UIKit": [],
]

// Swift Testing would look for its Core Graphics overlay, which Linux lacks.
let standInTesting: [SwiftSetting] = [
    .define("STAND_INS"), .unsafeFlags(["-Xfrontend", "-disable-cross-import-overlays"]),
]

func apple(_ frameworks: [String]) -> [Target.Dependency] {
    usesStandIns ? frameworks.map { .target(name: $0) } : []
}

let package = Package(
    name: "d3-apple",
    platforms: [.macOS(.v15), .iOS(.v18)],
    products: [
        .library(name: "D3Core", targets: ["D3Core"]),
        .library(name: "D3CoreML", targets: ["D3CoreML"]),
        .library(name: "D3Camera", targets: ["D3Camera"]),
        .executable(name: "d3-swift", targets: ["d3-swift"]),
    ],
    targets: [
        .target(name: "D3Core", path: "swift/D3Core", resources: [.copy("PrivacyInfo.xcprivacy")]),
        .target(
            name: "D3CoreML", dependencies: ["D3Core"] + apple(["CoreML", "CryptoKit"]),
            path: "swift/D3CoreML"),
        .target(
            name: "D3Camera",
            dependencies: ["D3Core", "D3CoreML"] + apple(["AVFoundation", "ImageIO", "UIKit"]),
            path: "swift/D3Camera"),
        .executableTarget(
            name: "d3-swift", dependencies: ["D3CoreML", "D3Camera"], path: "swift/d3-swift"),
        .executableTarget(
            name: "d3-swift-benchmark", dependencies: ["D3Core"], path: "swift/d3-swift-benchmark"),
        .testTarget(
            name: "D3Tests", dependencies: ["D3Core", "D3CoreML", "D3Camera", "d3-swift"],
            path: "tests/swift/D3Tests", swiftSettings: usesStandIns ? standInTesting : []),
    ],
    swiftLanguageModes: [.v6]
)

if usesStandIns {
    package.targets += standIns.map { name, imports in
        .target(name: name, dependencies: apple(imports), path: "tests/swift/StandIns/\(name)")
    }
}
