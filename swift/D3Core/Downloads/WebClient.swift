import Foundation
import Synchronization

#if canImport(FoundationNetworking)
    import FoundationNetworking
#endif

/// GET requests that resume, try again, and never take more bytes than were expected.
struct WebClient: Sendable {
    private static let largestList = 16 << 20

    let store: ModelStore
    let sendsToken: Bool

    /// A list of files, and the address of its next page.
    func read(_ url: URL) async throws -> (body: Data, next: URL?) {
        let body = Mutex(Data())
        var link: String?
        try await persisting {
            body.withLock { $0 = Data() }
            link = try await get(url, from: 0, atMost: Self.largestList) { _, data in
                body.withLock { $0 += data }
            }
        }
        let next = link?.split(separator: ",").first { $0.contains(#"rel="next""#) }
            .map { String($0.drop { $0 != "<" }.dropFirst().prefix { $0 != ">" }) }
        return (body.withLock { $0 }, next.flatMap { URL(string: $0, relativeTo: url) })
    }

    /// Appends to `file` until it has `bytes`.
    func complete(
        _ file: URL, from url: URL, bytes: Int, step: Int,
        progress: @escaping @Sendable (Int) -> Void
    ) async throws {
        try await persisting(headway: { file.size }) {
            guard file.size < bytes else { return }
            let handle = try FileHandle(forWritingTo: file)
            defer { try? handle.close() }
            try await get(url, from: file.size, atMost: bytes) { offset, data in
                // A server that ignores the range starts again, over the same bytes.
                try handle.seek(toOffset: UInt64(offset))
                try handle.write(contentsOf: data)
                let end = offset + data.count
                if end / max(1, step) > offset / max(1, step) { progress(end) }
            }
            guard file.size < bytes else { return }
            throw Setback(reason: "\(url.fileName) ends after \(file.size) of \(bytes) bytes")
        }
    }

    /// Tries again after a ``Setback``, for as long as `headway` grows and a few times more.
    private func persisting(headway: () -> Int = { 0 }, _ work: () async throws -> Void)
        async throws
    {
        var (delays, reached) = (store.retryDelays[...], headway())
        while true {
            do {
                return try await work()
            } catch let setback as Setback {
                if headway() > reached { (delays, reached) = (store.retryDelays[...], headway()) }
                guard let delay = delays.popFirst() else {
                    throw D3Error(.bundle, "\(setback.reason); try again, and it will resume")
                }
                try await Task.sleep(for: delay)
            }
        }
    }

    /// Gives each piece of the body to `receive` with its offset, and returns the `Link` header.
    @discardableResult
    private func get(
        _ url: URL, from offset: Int, atMost limit: Int,
        receive: @escaping @Sendable (Int, Data) throws -> Void
    ) async throws -> String? {
        try Task.checkCancellation()
        let configuration = URLSessionConfiguration.ephemeral
        configuration.urlCache = nil
        configuration.allowsCellularAccess = store.allowsCellular
        let transfer = Transfer(
            name: url.fileName, offset: offset, limit: limit,
            request: { request(for: $0, from: offset) }, receive: receive)
        let session = URLSession(
            configuration: configuration, delegate: transfer, delegateQueue: nil)
        defer { session.finishTasksAndInvalidate() }
        return try await transfer.run(session.dataTask(with: request(for: url, from: offset)))
    }

    private func request(for url: URL, from offset: Int) -> URLRequest {
        var request = URLRequest(url: url)
        // Ranges count the bytes as they are sent.
        request.setValue("identity", forHTTPHeaderField: "Accept-Encoding")
        if offset > 0 { request.setValue("bytes=\(offset)-", forHTTPHeaderField: "Range") }
        if sendsToken, let token = store.token, url.hasOrigin(of: store.hub) {
            request.setValue("Bearer \(token)", forHTTPHeaderField: "Authorization")
        }
        return request
    }
}

/// A failure that may pass.
private struct Setback: Error {
    let reason: String
}

/// One request, as its session's delegate.
private final class Transfer: NSObject, URLSessionDataDelegate, Sendable {
    private let name: String
    private let limit: Int
    private let offset: Int
    private let receive: @Sendable (Int, Data) throws -> Void
    private let request: @Sendable (URL) -> URLRequest
    private let ending = AsyncThrowingStream<Void, any Error>.makeStream()
    /// Where the next piece belongs, once a response has been accepted; and why none is wanted.
    private let state = Mutex<(position: Int?, failure: (any Error)?)>((nil, nil))

    init(
        name: String, offset: Int, limit: Int, request: @escaping @Sendable (URL) -> URLRequest,
        receive: @escaping @Sendable (Int, Data) throws -> Void
    ) {
        (self.name, self.offset, self.limit) = (name, offset, limit)
        (self.request, self.receive) = (request, receive)
    }

    /// Once this returns or throws, `receive` is not called again.
    func run(_ task: URLSessionDataTask) async throws -> String? {
        task.resume()
        for try await _ in ending.stream {}
        if Task.isCancelled {
            state.withLock { $0.failure = CancellationError() }
            task.cancel()
            throw CancellationError()
        }
        return (task.response as? HTTPURLResponse)?.value(forHTTPHeaderField: "Link")
    }

    func urlSession(_ session: URLSession, dataTask: URLSessionDataTask, didReceive data: Data) {
        let isRefused = state.withLock { state in
            guard state.failure == nil else { return false }
            do {
                let position = try state.position ?? start(of: dataTask.response)
                guard data.count <= limit - position else {
                    throw D3Error(.bundle, "\(name) has more than the \(limit) bytes expected")
                }
                try receive(position, data)
                state.position = position + data.count
            } catch {
                state.failure = error
            }
            return state.failure != nil
        }
        if isRefused { dataTask.cancel() }
    }

    func urlSession(
        _ session: URLSession, task: URLSessionTask, didCompleteWithError error: (any Error)?
    ) {
        do {
            if let failure = state.withLock({ $0.failure }) { throw failure }
            if let error { throw Setback(reason: "\(name): \(error.localizedDescription)") }
            _ = try start(of: task.response)  // A refusal may have no body.
            ending.continuation.finish()
        } catch {
            ending.continuation.finish(throwing: error)
        }
    }

    /// The request is made anew, so that it keeps its range and no other server gets the token.
    func urlSession(
        _ session: URLSession, task: URLSessionTask,
        willPerformHTTPRedirection response: HTTPURLResponse, newRequest: URLRequest,
        completionHandler: @escaping @Sendable (URLRequest?) -> Void
    ) {
        completionHandler(newRequest.url.map(request))
    }

    /// Where in the file a response's body begins.
    private func start(of response: URLResponse?) throws -> Int {
        let response = response as? HTTPURLResponse
        let status = response?.statusCode ?? 0
        let refusal = "the server answers \(status) for \(name)"
        switch status {
        case 200:
            return 0
        case 206:
            let range = response?.value(forHTTPHeaderField: "Content-Range")
            if range?.hasPrefix("bytes \(offset)-") == true { return offset }
            throw D3Error(.bundle, "the server sends the wrong part of \(name)")
        case 401, 403, 404:
            throw D3Error(.bundle, "\(refusal); check the source, and the token if it is private")
        case 408, 429, 500...:
            throw Setback(reason: refusal)
        default:
            throw D3Error(.bundle, refusal)
        }
    }
}

extension URL {
    fileprivate var fileName: String { lastPathComponent.quoted }

    func hasOrigin(of other: URL) -> Bool {
        scheme == other.scheme && host == other.host && port == other.port
    }
}
