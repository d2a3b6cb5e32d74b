import D3Camera
import SwiftUI

/// A bundle among the app's resources. To download one, name it with `.url` or `.hub`.
let source = ModelSource.resource("model")

@main
struct CameraApp: App {
    @State private var monitor = CameraMonitor(source)

    var body: some Scene {
        WindowGroup { WatchView(monitor: monitor) }
    }
}

struct WatchView: View {
    let monitor: CameraMonitor
    @State private var draft = "Is there a ball?"
    @State private var question = "Is there a ball?"
    @State private var tries = 0

    var body: some View {
        VStack(spacing: 12) {
            TextField("A yes-or-no question", text: $draft).onSubmit { question = draft }
            if let frame = monitor.frame?.cgImage {
                Image(decorative: frame, scale: 1).resizable().scaledToFit()
            }
            if let probability = monitor.probabilities["seen"] {
                ProgressView(monitor.activeRules.isEmpty ? "No" : "Yes", value: probability)
            }
            Text(monitor.status.description)
            if case .loading(let progress) = monitor.status {
                ProgressView(value: progress.fraction)
            }
            if case .failed = monitor.status { Button("Try again") { tries += 1 } }
        }
        .padding()
        .task(id: "\(tries) \(question)") { await monitor.run(["seen": Rule(question)]) }
    }
}
