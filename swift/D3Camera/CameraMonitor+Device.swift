#if canImport(AVFoundation) && canImport(CoreML)
    import AVFoundation
    import D3Core
    import D3CoreML
    import Foundation

    #if canImport(UIKit)
        import UIKit
    #endif

    extension CameraMonitor {
        /// A monitor whose first run opens this bundle, after downloading it if need be.
        public convenience init(
            _ source: ModelSource, store: ModelStore = ModelStore(),
            camera: any FrameSource = DeviceCamera()
        ) {
            self.init(camera: camera, system: systemEvents) { progress in
                try await DecisionModel(from: source, store: store, progress: progress)
            }
        }

        /// A monitor on a model that you have opened, or on a `ScriptedModel`.
        public convenience init(
            _ model: any DecisionMaker, camera: any FrameSource = DeviceCamera()
        ) {
            self.init(camera: camera, system: systemEvents) { _ in model }
        }
    }

    /// The device's heat as it is now, then each change. A Mac's apps may work in the background.
    @MainActor
    private func systemEvents() -> AsyncStream<SystemEvent> {
        let (events, continuation) = AsyncStream<SystemEvent>.makeStream()
        let heat: @Sendable () -> SystemEvent = {
            .overheated(ProcessInfo.processInfo.thermalState == .critical)
        }
        continuation.yield(heat())  // Reading it is also what starts its notifications.
        var meanings = [ProcessInfo.thermalStateDidChangeNotification: heat]
        #if canImport(UIKit)
            meanings[UIApplication.didBecomeActiveNotification] = { .active(true) }
            meanings[UIApplication.willResignActiveNotification] = { .active(false) }
            meanings[UIApplication.didReceiveMemoryWarningNotification] = { .memoryWarning }
        #endif
        // They are only handed back to the centre, which any thread may do.
        nonisolated(unsafe) let observers = meanings.map { name, event in
            NotificationCenter.default.addObserver(forName: name, object: nil, queue: nil) { _ in
                continuation.yield(event())
            }
        }
        continuation.onTermination = { _ in
            for observer in observers { NotificationCenter.default.removeObserver(observer) }
        }
        return events
    }
#endif
