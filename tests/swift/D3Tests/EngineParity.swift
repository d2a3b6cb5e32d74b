import Testing

@testable import D3Core

/// The tensors handed to the graphs, and the answers made of their outputs, against Python's.
@Suite(.needsFixtures) struct EngineParity {
    static let recordings = [
        "text", "image", "video", "mixed", "mixed-fp32", "mixed-phone", "look", "look-overflowing",
    ]

    @Test(arguments: recordings)
    func requests(name: String) async throws {
        let replay = try Replay(name)
        let response = try await replay.ask(replay.model())
        #expect(response.isClose(to: replay.recording[at: "response"], within: 1e-4), "\(response)")
        #expect(replay.unusedCalls == [])
    }

    @Test func theReplayNoticesOtherInputs() async throws {
        let replay = try Replay("video")
        let frames = try replay.recording[at: "videos"].list[0].list.map { try $0.image() }
        await expectError(.graph, #"differing: ["patches"]"#) {
            try await replay.model().ask(
                replay.recording[at: "questions"].questions,
                videos: [Video(frames: frames.reversed())])
        }
    }

    @Test func aWatchGivesTheSameEvents() async throws {
        let replay = try Replay("watch")
        let colour = Question.choice(
            "What colour is the ball?", options: ["red", "green", "blue", "none"])
        var options = Watch.Options()
        (options.crop, options.maxPixels, options.timeout) = ((0.05...0.95, 0...0.99), 16_384, nil)
        let watch = try Watch(
            replay.model(),
            rules: [
                "ball": Rule("Is there a ball?"),
                "red": Rule(colour, watching: .anyOf(["red"]), hold: 1),
            ],
            options: options)
        var events = watch.makeAsyncIterator()
        var kinds: Set<String> = []
        for step in replay.recording[at: "frames"].list {
            try watch.push(step[at: "frame"].image(), at: step[at: "time"].number!)
            for expected in step[at: "events"].list {
                let event = try #require(await events.next())
                for (key, value) in fields(of: event) {
                    #expect(
                        value.isClose(to: expected[key] ?? .null, within: 1e-4), "\(key): \(value)")
                }
                kinds.insert(expected[at: "event"].string!)
            }
        }
        watch.finish()
        #expect(try await events.next() == nil)
        #expect(kinds == ["look", "start", "end"])
        #expect(replay.unusedCalls == [])
    }

    private func fields(of event: Watch.Event) -> Keyed<JSON> {
        switch event {
        case .start(let rule, let time, let probability):
            [
                "event": "start", "rule": .string(rule), "time": .double(time),
                "probability": .double(probability),
            ]
        case .end(let rule, let time, let probability):
            [
                "event": "end", "rule": .string(rule), "time": .double(time),
                "probability": .double(probability),
            ]
        case .look(let look):
            [
                "event": "look", "time": .double(look.time), "skipped": .integer(look.skipped),
                "answers": .object(look.answers.mapValues(\.json)),
                "probabilities": .object(look.probabilities.mapValues(JSON.double)),
            ]
        case .offline, .online:
            ["event": "\(event)"]
        }
    }
}
