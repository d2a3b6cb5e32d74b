import D3Core
import Foundation

/// A request in a JSON file. Its media are paths from the file's folder.
struct RequestFile {
    /// The last five belong to HTTP bodies and data sets, and change no answer.
    private static let fields = [
        "state", "questions", "images", "videos", "model", "id", "expected", "gold", "tags",
    ]

    let state: JSON
    let questions: Keyed<Question>
    let images: [URL]
    let videos: [[URL]]

    init(at file: URL) throws {
        let data = try contents(of: file)
        self = try naming(file.path) {
            try Self(JSON(parsing: data), folder: file.deletingLastPathComponent())
        }
    }

    private init(_ request: JSON, folder: URL) throws {
        if let unknown = request.object?.keys.first(where: { !Self.fields.contains($0) }) {
            let known = "a request has state, questions, images and videos"
            throw D3Error(.request, "unknown field \(unknown.quoted); \(known)")
        }
        guard let given = request["questions"]?.object else {
            throw D3Error(.request, #""questions" must map ids to questions"#)
        }
        func listed(_ field: String) -> [JSON] {
            let value = request[field] ?? .null
            return value.array ?? (value == .null ? [] : [value])
        }
        func file(_ path: JSON) throws -> URL {
            guard let path = path.string, !path.isEmpty, !path.contains("://") else {
                throw D3Error(.request, "an image or a frame must be the path of a file")
            }
            return path.hasPrefix("/") ? URL(filePath: path) : folder.appending(path: path)
        }
        state = request["state"] ?? .null
        questions = given.mapValues(Question.init(json:))
        images = try listed("images").map(file)
        videos = try listed("videos").map { video in
            guard let frames = video.array else {
                throw D3Error(
                    .request,
                    "a video must be a list of image files; use `d3 ask` for a video file")
            }
            return try frames.map(file)
        }
    }
}

func contents(of file: URL) throws -> Data {
    do {
        return try Data(contentsOf: file)
    } catch {
        throw D3Error(.request, "cannot read \(file.path): \(error.localizedDescription)")
    }
}
