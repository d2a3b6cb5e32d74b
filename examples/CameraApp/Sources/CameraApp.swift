// Not yet built on Apple hardware.
import D3Core
import SwiftUI
import UniformTypeIdentifiers

@main
struct CameraApp: App {
    var body: some Scene {
        WindowGroup { WatchView() }
    }
}

struct WatchView: View {
    @Environment(\.scenePhase) private var scenePhase
    @State private var monitor = Monitor()
    @State private var job = Monitor.Job(bundle: nil, question: "Is there a ball?")
    @State private var draft = "Is there a ball?"
    @State private var isChoosing = false

    var body: some View {
        VStack(alignment: .leading, spacing: 12) {
            HStack {
                TextField("A yes-or-no question", text: $draft).onSubmit { job.question = draft }
                Button("Choose a bundle…") { isChoosing = true }
            }
            if let frame = monitor.frame.flatMap(cgImage) {
                Image(decorative: frame, scale: 1).resizable().scaledToFit()
            }
            ProgressView(monitor.status, value: monitor.probability)
            Text(monitor.savings).font(.caption)
            List(monitor.history.indices.reversed(), id: \.self) { Text(monitor.history[$0]) }
        }
        .padding()
        .fileImporter(isPresented: $isChoosing, allowedContentTypes: [.folder]) { choice in
            if let folder = try? choice.get() { job.bundle = folder }
        }
        .task(id: job) { await monitor.run(job) }
        #if os(iOS)
            .onChange(of: scenePhase) { monitor.isPaused = scenePhase != .active }
        #endif
    }

    private func cgImage(_ image: RGBImage) -> CGImage? {
        guard let pixels = CGDataProvider(data: Data(image.rgb) as CFData) else { return nil }
        return CGImage(
            width: image.width, height: image.height, bitsPerComponent: 8, bitsPerPixel: 24,
            bytesPerRow: image.width * 3, space: CGColorSpaceCreateDeviceRGB(),
            bitmapInfo: CGBitmapInfo(rawValue: CGImageAlphaInfo.none.rawValue), provider: pixels,
            decode: nil, shouldInterpolate: true, intent: .defaultIntent)
    }
}
