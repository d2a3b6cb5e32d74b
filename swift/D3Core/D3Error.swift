import Foundation

/// Every failure that the package reports, in one line that names the cause and the remedy.
public struct D3Error: Error, Hashable, Sendable, CustomStringConvertible, LocalizedError {
    /// What caused the error.
    public enum Kind: Hashable, Sendable {
        /// The state, a question, a rule or an option.
        case request
        /// An image, a video or a camera frame.
        case media
        /// The request is larger than ``Limits`` or the bundle allows. Nothing is ever truncated.
        case limit
        /// The bundle is missing, damaged or of a kind this release cannot read.
        case bundle
        /// A graph failed to load or to run, or returned something unusable.
        case graph
    }

    public let kind: Kind
    public let description: String

    public init(_ kind: Kind, _ description: String) {
        self.kind = kind
        self.description = description
    }

    public var errorDescription: String? { description }
}

/// Runs `body`, putting `subject` before the message of any ``D3Error`` that it throws.
package func naming<Result>(
    _ subject: @autoclosure () -> String, _ body: () throws -> Result
) rethrows -> Result {
    do {
        return try body()
    } catch let error as D3Error {
        throw D3Error(error.kind, "\(subject()): \(error)")
    }
}

extension String {
    /// The text in quotation marks, escaped so that a message stays on one line.
    package var quoted: String { JSON.string(self).description }
}
