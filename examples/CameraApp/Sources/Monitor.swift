import D3CoreML
import Foundation
import Observation

/// Loads a model, watches the camera with it, and keeps what the view shows.
@MainActor @Observable
final class Monitor {
    struct Job: Equatable {
        var bundle: URL?
        var question: String
    }

    private(set) var status = "Choose a folder made by d3 convert coreml"
    private(set) var probability = 0.0
    private(set) var frame: RGBImage?
    private(set) var savings = ""
    private(set) var history: [String] = []

    /// iOS refuses GPU work in the background.
    var isPaused = false {
        didSet { watch?.isPaused = isPaused }
    }

    private var watch: Watch?

    /// Runs until its task is cancelled.
    func run(_ job: Job) async {
        guard let folder = job.bundle else { return }
        let camera = Camera()
        do {
            try await withAccess(to: folder) {
                status = "Loading the model; the first time, it is also compiled"
                let model = try await DecisionModel(contentsOf: folder)
                try await Camera.requestAccess()
                do {
                    try await model.prewarm()
                } catch  where isPaused {
                    // iOS took the GPU away. The first look will load what is left.
                }
                try Task.checkCancellation()
                let watch = try Watch(model, rules: [job.question: Rule(job.question)])
                watch.isPaused = isPaused
                self.watch = watch
                try await camera.start(feeding: watch)
                for try await update in watch.updates() { show(update) }
            }
        } catch {
            if !Task.isCancelled { status = error.localizedDescription }
        }
        await camera.stop()
    }

    private func show(_ update: Watch.Update) {
        let now = Date.now.formatted(date: .omitted, time: .standard)
        savings = watch?.tally.description ?? ""
        switch update {
        case .look(let look):
            (frame, probability) = (look.frames.last, look.probabilities.values[0])
            status = "\(Int(100 * probability))% yes"
        case .start(let rule, _, _): history.append("\(now)  started: \(rule)")
        case .end(let rule, _, _, _): history.append("\(now)  ended: \(rule)")
        case .offline: status = "The camera is sending nothing"
        case .online: status = "The camera is back"
        case .blind(let reason): status = "The model is failing: \(reason)"
        case .sighted: status = "The model is back"
        }
    }

    /// A folder that the user picked is open to a sandboxed app only between these two calls.
    private func withAccess(to folder: URL, _ work: @MainActor () async throws -> Void)
        async rethrows
    {
        let isScoped = folder.startAccessingSecurityScopedResource()
        defer { if isScoped { folder.stopAccessingSecurityScopedResource() } }
        try await work()
    }
}
