import D3Core
import Foundation
import Testing

private enum Team: String, CaseIterable, Codable {
    case shipping
    case billing = "billing and refunds"
}

private enum Light: Int, CaseIterable { case red, green }

@Suite struct OwnTypesTests {
    @Test func aChoiceOfAnEnumComesBackAsItsCase() async throws {
        let question = Question.choice("Who?", of: Team.self) { $0 == .shipping ? "Parcels" : nil }
        #expect(
            question
                == .choice("Who?", options: ["shipping": "Parcels", "billing and refunds": nil]))
        #expect(Question.choice("?", of: Light.self) == .choice("?", options: ["red", "green"]))
        let model = ScriptedModel(["team": [Answer(choice: ["billing and refunds": 1])]])
        let answer = try #require(try await model.ask(["team": question])["team"])
        #expect(answer.choice(of: Team.self) == .billing && answer.choice(of: Light.self) == nil)
        #expect(answer.probability(of: Team.shipping) == 0)
    }

    @Test func anEncodableKeepsItsOrder() throws {
        struct Ticket: Encodable {
            var zone = "a/b", paid = true, total = 1.0, weight = Float(0.1), id = UInt64.max
            var absent: Int?
            var notes: [String?] = ["x", nil], team = Team.billing, none: [Int] = []
            var day = Date(timeIntervalSince1970: 86_400), link = URL(string: "https://a.example/b")
            var price = Decimal(string: "19.99"), bytes = Data([1, 2, 3])
            var map = ["c": 1, "a": 2, "b": 3, "d": 4], set: Set = [10, 9, 2, 1]
            var keyed: Keyed<Int> = ["z": 1, "a": 2]
        }
        let expected = """
            {"zone": "a/b", "paid": true, "total": 1.0, "weight": 0.1, "id": 18446744073709551615, \
            "notes": ["x", null], "team": "billing and refunds", "none": [], \
            "day": "1970-01-02T00:00:00Z", "link": "https://a.example/b", "price": 19.99, \
            "bytes": "AQID", "map": {"a": 2, "b": 3, "c": 1, "d": 4}, "set": [1, 2, 9, 10], \
            "keyed": {"z": 1, "a": 2}}
            """
        #expect(try JSON(encoding: Ticket()).description == expected)
    }

    @Test func aValueThatHoldsItselfIsRefused() async {
        final class Loop: Encodable { var next: Loop? }
        let loop = Loop()
        loop.next = loop
        await expectError(.limit, "nested") { try JSON(encoding: loop) }
        loop.next = nil
    }

    @Test func everyKindOfStateReachesTheModelAsWritten() async throws {
        struct Order: Encodable { var z = 1, a = 2 }
        let states = Recorder<String>()
        let model: any DecisionMaker = ScriptedModel { _, request in
            states.add(request.state.description)
            return Answer(noul: 1)
        }
        let questions: Keyed<Question> = ["q": .noul("?")]
        let (name, count, items, note) = ("Ada", 2, ["lamp"], String?.none)
        _ = try await model.ask(questions, state: name)
        _ = try await model.ask(questions, state: ["z": [1, 2.5], "a": true])
        _ = try await model.ask(questions, state: ["z": name, "m": name, "a": name])
        _ = try await model.ask(
            questions,
            state: ["z": count, "i": items, "n": note, "o": JSON(["y": name, "x": 1.0])])
        _ = try await model.ask(questions, state: ["z": ["y": JSON(count), "x": nil]])
        _ = try await model.ask(questions, about: Order())
        #expect(
            states.values == [
                #""Ada""#, #"{"z": [1, 2.5], "a": true}"#, #"{"z": "Ada", "m": "Ada", "a": "Ada"}"#,
                #"{"z": 2, "i": ["lamp"], "n": null, "o": {"y": "Ada", "x": 1.0}}"#,
                #"{"z": {"y": 2, "x": null}}"#, #"{"z": 1, "a": 2}"#,
            ])
    }

    /// What apps have stored in these forms must open in every later release.
    @Test func storedFormsStayAsTheyAre() throws {
        func expect<Value: Codable>(_ value: Value, _ text: String) throws {
            let encoder = JSONEncoder()
            encoder.outputFormatting = .sortedKeys
            let decoded = try JSONDecoder().decode(Value.self, from: Data(text.utf8))
            #expect(String(decoding: try encoder.encode(value), as: UTF8.self) == text)
            #expect("\(decoded)" == "\(value)")
        }
        var rule = Rule(
            .choice("?", of: Light.self), watching: .anyOf(cases: [Light.red]), on: 0.75, off: 0.25,
            hold: 3, cooldown: 4, state: ["z": 1.0, "a": 1], crop: (0...0.5, 0.25...1), when: "w",
            every: 5)
        (rule.yes, rule.no) = ("y", "n")
        try expect(
            rule,
            #"""
            {"anyOf":["red"],"cooldown":4,"crop":[0,0.25,0.5,1],"every":5,"hold":3,"no":"n",\#
            "off":0.25,"on":0.75,"question":{"json":"{\"type\": \"choice\", \"instructions\": \#
            \"?\", \"criteria\": {\"red\": null, \"green\": null}}","version":1},\#
            "state":"{\"z\": 1.0, \"a\": 1}","version":1,"when":"w","yes":"y"}
            """#)
        try expect(
            Response(
                model: "m", answers: ["q": Answer(score: ["low": 1, "high": 0])], inputTokens: 7),
            """
            {"answers":[{"key":"q","value":{"legend":["low","high"],"probabilities":[{"key":"0",\
            "value":1},{"key":"1","value":0}],"type":"score","version":1}}],"inputTokens":7,\
            "model":"m","version":1}
            """)
        try expect(
            Watch.Update.end(rule: "r", time: 2, probability: 0.5, cause: "w"),
            #"{"cause":"w","probability":0.5,"rule":"r","time":2,"type":"end","version":1}"#)
        try expect(
            Watch.Event.look(.init(time: 1, answers: [:], probabilities: ["r": 1], skipped: 2)),
            """
            {"look":{"answers":[],"probabilities":[{"key":"r","value":1}],"skipped":2,"time":1,\
            "version":1},"type":"look","version":1}
            """)
    }

    @Test func everyUpdateAndEventComesBack() throws {
        let updates: [Watch.Update] = [
            .start(rule: "r", time: 1, probability: 0.9), .offline, .online, .blind(reason: "hot"),
            .sighted,
        ]
        let events: [Watch.Event] = [
            .start(rule: "r", time: 1, probability: 0.9), .end(rule: "r", time: 2, probability: 0),
            .offline, .online,
        ]
        let (encoder, decoder) = (PropertyListEncoder(), PropertyListDecoder())
        #expect(try decoder.decode([Watch.Update].self, from: encoder.encode(updates)) == updates)
        #expect(try decoder.decode([Watch.Event].self, from: encoder.encode(events)) == events)
    }

    @Test func aRuleWrittenByHandGetsTheDefaultsOrAnError() throws {
        func rule(_ fields: String) throws -> Rule {
            try JSONDecoder().decode(Rule.self, from: Data(#"{"question": "?"\#(fields)}"#.utf8))
        }
        #expect("\(try rule(""))" == "\(Rule("?"))")
        #expect("\(try rule(#", "atLeast": "high""#).subject)" == #"atLeast("high")"#)
        for fields in [
            #", "version": 2"#, #", "hodl": 1"#, #", "crop": [1, 0, 0, 1]"#, #", "state": "{""#,
        ] {
            #expect(throws: DecodingError.self) { try rule(fields) }
        }
    }

    @Test func aScriptRunsInTurnAndIsHeldToItsQuestions() async throws {
        let model = ScriptedModel([
            "n": [Answer(noul: 0.25), Answer(noul: 1)], "s": [Answer(score: ["high": 1])],
            "c": [Answer(choice: ["red": 0.5])],
        ])
        for expected in [0.25, 1, 1] {
            #expect(try await model.ask(["n": .noul("?")])["n"]?.noul == expected)
        }
        #expect(try await model.ask(["s": .score("?", levels: ["low", "high"])])["s"]?.score == 1)
        let wrong: Keyed<Question> = [
            "x": .noul("?"), "n": .choice("?", options: ["false", "true"]),
            "s": .score("?", levels: ["a", "b"]), "c": .choice("?", of: Light.self),
            "c": .choice("?", options: []),
        ]
        for (id, question) in wrong {
            await expectError(.request, "\"\(id)\"") { try await model.ask([id: question]) }
        }
    }

    @Test func aWatchRefusesAnAppsMalformedAnswer() async throws {
        struct Careless: DecisionMaker {
            let answers: Keyed<Answer>
            func answer(_ request: DecisionRequest) -> Response {
                .init(model: "", answers: answers)
            }
        }
        for answers: Keyed<Answer> in [[:], ["r": Answer(choice: [:])]] {
            let watch = try Watch(Careless(answers: answers), rules: ["r": Rule("?")])
            for time in [0, 1.5] { try watch.push(.flat(0), at: time) }
            watch.finish()
            await expectError(.request, "rule \"r\"") { try await watch.summary() }
        }
    }
}
