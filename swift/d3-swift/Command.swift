import D3Camera
import D3CoreML
import Foundation

/// The command line: `d3-swift tokens` and `d3-swift ask`.
@main
struct Command {
    static let usage = """
        usage: d3-swift tokens BUNDLE REQUEST.json [--max-pixels N]
               d3-swift ask BUNDLE REQUEST.json [--max-pixels N] [--cache FOLDER]

        tokens   print each question's token ids, on any platform and whatever the buckets
        ask      answer the request with Core ML, on a Mac; --cache holds the compiled graphs

        A request has "questions", and may have "state", "images" (image files) and "videos"
        (each a list of image files, half a second apart).
        """

    let folder: URL
    let request: RequestFile
    let maxPixels: Int?

    static func main() async {
        do {
            print(try await output(for: Array(CommandLine.arguments.dropFirst())))
        } catch {
            FileHandle.standardError.write(Data("d3-swift: \(error.localizedDescription)\n".utf8))
            exit(1)
        }
    }

    static func output(for arguments: [String]) async throws -> String {
        if arguments.contains("--help") || arguments.contains("-h") { return usage }
        var words = arguments
        let cache = try take("--cache", "a folder", from: &words) { URL(filePath: $0) }
        let maxPixels = try take("--max-pixels", "a whole number", from: &words) { Int($0) }
        guard words.count == 3, ["tokens", "ask"].contains(words[0]) else {
            throw D3Error(.request, "give tokens or ask, a bundle and a request; see --help")
        }
        let (folder, file) = (URL(filePath: words[1]), URL(filePath: words[2]))
        let command = Self(folder: folder, request: try RequestFile(at: file), maxPixels: maxPixels)
        if words[0] == "tokens" { return try command.tokens().description }
        return try await command.answer(cache: cache).description
    }

    private static func take<Value>(
        _ flag: String, _ kind: String, from words: inout [String], parse: (String) -> Value?
    ) throws -> Value? {
        guard let place = words.firstIndex(of: flag) else { return nil }
        guard let value = words.dropFirst(place + 1).first.flatMap(parse) else {
            throw D3Error(.request, "\(flag) takes \(kind)")
        }
        words.removeSubrange(place...place + 1)
        return value
    }

    private func tokens() throws -> JSON {
        let media = try MediaShape.all(
            images: request.images.map(PixelSize.init(ofImageAt:)),
            videos: request.videos.map { (try $0.map(PixelSize.init(ofImageAt:)), nil) },
            maxPixels: maxPixels)
        let builder = try PromptBuilder(
            bundle: ModelBundle(at: folder), tokenizer: nil, limits: Limits())
        let prompts = try builder.prompts(
            for: request.questions, state: request.state, media: media)
        return .object(prompts.ids.mapValues { .array($0.map(JSON.integer)) })
    }

    private func answer(cache: URL?) async throws -> JSON {
        #if canImport(CoreML)
            let images = try request.images.map(RGBImage.init(contentsOf:))
            let videos = try request.videos.map {
                Video(frames: try $0.map(RGBImage.init(contentsOf:)))
            }
            let model = try await DecisionModel(
                contentsOf: folder, cache: cache, options: .init(maxPixels: maxPixels))
            return try await model.ask(
                request.questions, state: request.state, images: images, videos: videos
            ).json
        #else
            throw D3Error(.graph, "ask needs Core ML; run it on a Mac, or use `d3 ask`")
        #endif
    }
}
