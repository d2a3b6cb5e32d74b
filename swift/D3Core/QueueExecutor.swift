import Dispatch

/// Runs an actor that blocks for seconds, which Swift's shared threads must not do. The queue also
/// drains an autorelease pool after each job, so that Apple's objects are not left behind.
package final class QueueExecutor: SerialExecutor {
    private let queue: DispatchQueue

    package init(_ name: String) {
        queue = DispatchQueue(
            label: "d3-apple.\(name)", qos: .userInitiated, autoreleaseFrequency: .workItem)
    }

    package func enqueue(_ job: consuming ExecutorJob) {
        let job = UnownedJob(job)
        queue.async { job.runSynchronously(on: self.asUnownedSerialExecutor()) }
    }

    package func asUnownedSerialExecutor() -> UnownedSerialExecutor {
        UnownedSerialExecutor(ordinary: self)
    }
}
