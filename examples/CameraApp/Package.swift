// swift-tools-version: 6.0
import PackageDescription

let package = Package(
    name: "CameraApp",
    platforms: [.macOS(.v15), .iOS(.v18)],
    dependencies: [.package(name: "d3-apple", path: "../..")],
    targets: [
        .executableTarget(
            name: "CameraApp",
            dependencies: [.product(name: "D3Camera", package: "d3-apple")],
            path: "Sources")
    ]
)
