import Foundation
import Synchronization

/// An HTTP server on a loopback port, which answers one request on each connection.
final class Server: Sendable {
    struct Request {
        let target: String
        /// By lowercase name.
        let headers: [String: String]

        var offset: Int { headers["range"].flatMap { Int($0.dropFirst(6).dropLast()) } ?? 0 }
    }

    struct Reply {
        var status = 200
        var headers: [String: String] = [:]
        var body = Data()
        /// Sends only so many bytes of the body.
        var cut: Int?
        /// Then waits for the client to hang up.
        var stalls = false

        /// The part of a file that was asked for.
        static func file(_ data: Data, for request: Request) -> Self {
            guard request.offset > 0 else { return Self(body: data) }
            let range = "bytes \(request.offset)-\(data.count - 1)/\(data.count)"
            return Self(
                status: 206, headers: ["Content-Range": range], body: data.dropFirst(request.offset)
            )
        }
    }

    let url: URL
    private let listener: Int32
    private let log = Mutex<[Request]>([])

    init(_ reply: @escaping @Sendable (Request) -> Reply) {
        signal(SIGPIPE, SIG_IGN)
        #if os(Linux)
            let listener = socket(AF_INET, Int32(SOCK_STREAM.rawValue), 0)
        #else
            let listener = socket(AF_INET, SOCK_STREAM, 0)
        #endif
        var address = sockaddr_in()
        address.sin_family = sa_family_t(AF_INET)
        address.sin_addr.s_addr = inet_addr("127.0.0.1")
        var length = socklen_t(MemoryLayout<sockaddr_in>.size)
        withUnsafeMutableBytes(of: &address) {
            let address = $0.baseAddress!.assumingMemoryBound(to: sockaddr.self)
            precondition(bind(listener, address, length) == 0 && listen(listener, 16) == 0)
            getsockname(listener, address, &length)
        }
        self.listener = listener
        url = URL(string: "http://127.0.0.1:\(UInt16(bigEndian: address.sin_port))")!
        Thread.detachNewThread { [weak self] in
            while case let connection = accept(listener, nil, nil), connection >= 0 {
                self?.serve(connection, reply)
                close(connection)
            }
            close(listener)
        }
    }

    deinit {
        shutdown(listener, Int32(SHUT_RDWR))
    }

    func takeRequests() -> [Request] {
        log.withLock { log in
            defer { log = [] }
            return log
        }
    }

    private func serve(_ connection: Int32, _ answer: (Request) -> Reply) {
        var head: [UInt8] = []
        var byte: UInt8 = 0
        while head.suffix(4) != [13, 10, 13, 10] {
            guard read(connection, &byte, 1) == 1 else { return }
            head.append(byte)
        }
        let lines = String(decoding: head, as: UTF8.self).components(separatedBy: "\r\n")
        let fields = lines.dropFirst().map { $0.components(separatedBy: ": ") }.filter {
            $0.count > 1
        }
        let request = Request(
            target: lines[0].components(separatedBy: " ")[1],
            headers: Dictionary(fields.map { ($0[0].lowercased(), $0[1]) }) { $1 })
        log.withLock { $0.append(request) }
        let reply = answer(request)
        var text = "HTTP/1.1 \(reply.status) -\r\nContent-Length: \(reply.body.count)\r\n"
        text += "Connection: close\r\nContent-Type: application/octet-stream\r\n"
        for (name, value) in reply.headers { text += "\(name): \(value)\r\n" }
        let bytes = Data("\(text)\r\n".utf8) + reply.body.prefix(reply.cut ?? reply.body.count)
        try? FileHandle(fileDescriptor: connection).write(contentsOf: bytes)
        if reply.stalls { _ = read(connection, &byte, 1) }
    }
}

/// Collects values from any thread.
final class Recorder<Value: Sendable>: Sendable {
    private let storage = Mutex<[Value]>([])

    var values: [Value] { storage.withLock { $0 } }

    /// Returns how many there were before.
    @discardableResult
    func add(_ value: Value) -> Int {
        storage.withLock {
            $0.append(value)
            return $0.count - 1
        }
    }
}

/// Waits for as long as the test's time limit allows.
func until(isolation: isolated (any Actor)? = #isolation, _ condition: () -> Bool) async throws {
    while !condition() { try await Task.sleep(for: .milliseconds(2)) }
}
