import Foundation
import Testing

@testable import D3Core

/// The files that Python writes for `make test-swift`.
enum Fixtures {
    static let project = URL(filePath: "\(#filePath)/../../../../..").standardized
    static let folder = project.appending(path: ".build-standins/fixtures")

    /// The real vocabulary, read once.
    static let realPrompts = Result {
        try PromptBuilder(bundle: ModelBundle(at: url("real")), tokenizer: nil, limits: Limits())
    }

    static func url(_ name: String) -> URL { folder.appending(path: name) }

    static func has(_ name: String) -> Bool {
        FileManager.default.fileExists(atPath: url(name).path)
    }

    static func json(_ name: String) throws -> JSON {
        try JSON(parsing: Data(contentsOf: url("\(name).json")))
    }

    /// Cases that are kept in the project, for both languages.
    static func shared(_ name: String) throws -> JSON {
        try JSON(parsing: Data(contentsOf: project.appending(path: "tests/golden/\(name).json")))
    }
}

extension Trait where Self == ConditionTrait {
    static var needsFixtures: Self {
        .enabled(if: Fixtures.has("int8"), "Python makes the fixtures: run `make test-swift`")
    }
}

// A fixture that lacks what a test reads is a bug in the tests, so these may trap.
extension JSON {
    subscript(at key: String) -> JSON { self[key]! }

    var list: [JSON] { array! }
    var ints: [Int] { list.map { $0.integer! } }
    var questions: Keyed<Question> { object!.mapValues(Question.init(json:)) }

    func image() throws -> RGBImage {
        let shape = self[at: "shape"].ints
        return try RGBImage(width: shape[1], height: shape[0], rgb: [UInt8](contents()))
    }

    func tensor() throws -> Tensor {
        let precision: Tensor.Precision = self["type"] == "float16" ? .float16 : .float32
        var tensor = Tensor(self[at: "shape"].ints, precision)
        try contents().withUnsafeBytes { tensor.write($0, of: precision, at: 0) }
        return tensor
    }

    /// Equal, down to the order of keys, but for differences of up to `tolerance` between numbers.
    func isClose(to other: JSON, within tolerance: Double) -> Bool {
        if let ours = number, let theirs = other.number { return abs(ours - theirs) <= tolerance }
        guard let ours = object, let theirs = other.object else { return self == other }
        return ours.keys == theirs.keys
            && zip(ours.values, theirs.values).allSatisfy { $0.isClose(to: $1, within: tolerance) }
    }

    private func contents() throws -> Data {
        try Data(contentsOf: Fixtures.url(self[at: "file"].string!))
    }
}

/// A temporary folder, removed when it is let go.
final class Scratch: Sendable {
    let url = FileManager.default.temporaryDirectory.appending(path: "d3-\(UUID().uuidString)")

    /// An empty folder, or a copy of a fixture.
    init(copying fixture: String? = nil) throws {
        if let fixture {
            try FileManager.default.copyItem(at: Fixtures.url(fixture), to: url)
        } else {
            try FileManager.default.createDirectory(at: url, withIntermediateDirectories: true)
        }
    }

    deinit {
        try? FileManager.default.removeItem(at: url)
    }

    subscript(name: String) -> URL { url.appending(path: name) }

    /// Sets the member at a dotted path of a bundle's config, or removes it.
    func setConfig(_ path: String, to value: JSON?) throws {
        func setting(_ keys: ArraySlice<String>, in json: JSON) -> JSON? {
            guard let key = keys.first else { return value }
            var members = json.object ?? [:]
            members[key] = setting(keys.dropFirst(), in: members[key] ?? .null)
            return .object(members)
        }
        let file = self["coreml_config.json"]
        let config = try JSON(parsing: Data(contentsOf: file))
        let changed = setting(path.components(separatedBy: ".")[...], in: config)
        try Data(changed!.description.utf8).write(to: file)
    }
}

/// Expects a one-line ``D3Error`` of this kind whose message holds `words`.
func expectError<Result>(
    _ kind: D3Error.Kind, _ words: String, sourceLocation: SourceLocation = #_sourceLocation,
    _ body: () async throws -> Result
) async {
    do {
        _ = try await body()
        Issue.record("no error; expected one with: \(words)", sourceLocation: sourceLocation)
    } catch {
        let (found, message) = ((error as? D3Error)?.kind, "\(error)")
        #expect(
            found == kind && message.contains(words) && !message.contains("\n"),
            "\(found as Any): \(message); expected: \(words)", sourceLocation: sourceLocation)
    }
}

/// SplitMix64, so that random tests repeat.
struct Seeded: RandomNumberGenerator {
    var state: UInt64

    mutating func next() -> UInt64 {
        state &+= 0x9E37_79B9_7F4A_7C15
        var mixed = (state ^ (state >> 30)) &* 0xBF58_476D_1CE4_E5B9
        mixed = (mixed ^ (mixed >> 27)) &* 0x94D0_49BB_1331_11EB
        return mixed ^ (mixed >> 31)
    }
}

extension RGBImage {
    static func flat(_ level: UInt8, width: Int = 64, height: Int = 32) -> RGBImage {
        RGBImage(
            size: PixelSize(height: height, width: width),
            rgb: [UInt8](repeating: level, count: width * height * 3))
    }
}
