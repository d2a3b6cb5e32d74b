import Testing

@testable import D3Core

/// The cases in `tests/golden`, which Python passes too.
struct WatchCases {
    @Test func windows() throws {
        let cases = try Fixtures.shared("windows")[at: "cases"].list
        #expect(!cases.isEmpty)
        for each in cases {
            var window = try window(each)
            var looks: [JSON] = []
            for (index, time) in each[at: "times"].list.enumerated() {
                guard let seconds = time.number else {
                    window.clear()
                    continue
                }
                guard window.wants(seconds), let full = window.add(index, at: seconds) else {
                    continue
                }
                let frames = JSON.array(full.frames.map(JSON.integer))
                looks.append([
                    "time": .double(full.time), "frames": frames, "skipped": .integer(full.skipped),
                ])
            }
            #expect(
                looks.elementsEqual(each[at: "looks"].list) { $0.isClose(to: $1, within: 0) },
                "\(each[at: "name"]): \(looks)")
        }
    }

    @Test func invalidWindows() async throws {
        for each in try Fixtures.shared("windows")[at: "invalid"].list {
            await expectError(.request, "\(each[at: "field"].string!) must") { try window(each) }
        }
    }

    @Test func rules() throws {
        let cases = try Fixtures.shared("rules")[at: "cases"].list
        #expect(!cases.isEmpty)
        for each in cases {
            var trigger = try Trigger(Rule(fields: each[at: "rule"]))
            var events: [String] = []
            for look in each[at: "looks"].list {
                guard let pair = look.array?.map({ $0.number! }) else {
                    trigger.interrupt()
                    continue
                }
                if let change = trigger.observe(pair[1], at: pair[0]) {
                    events.append("\(pair[0]) \(change)")
                }
            }
            let expected = each[at: "events"].list.map {
                "\($0.list[0].number!) \($0.list[1].string!)"
            }
            #expect(events == expected, "\(each[at: "name"])")
        }
    }

    @Test func watchedProbabilities() throws {
        for each in try Fixtures.shared("rules")[at: "probabilities"].list {
            let given = each[at: "answer"]
            let probabilities =
                given["noul"]?.number.map { ["false": 1 - $0, "true": $0] }
                ?? given[at: "probabilities"].object!.mapValues { $0.number! }
            let kind = try #require(Question.Kind(rawValue: given[at: "type"].string!))
            let answer = Answer(kind: kind, probabilities: probabilities, legend: nil)
            let rule = try CheckedRule(Rule(fields: each[at: "rule"]))
            #expect(rule.probability(in: answer) == each["probability"]?.number)
        }
    }

    @Test func invalidRules() throws {
        for each in try Fixtures.shared("rules")[at: "invalid"].list {
            do {
                _ = try CheckedRule(Rule(fields: each[at: "rule"]))
                Issue.record("\(each) was accepted")
            } catch {
                #expect("\(error)".hasPrefix("\(each[at: "field"].string!) "))
            }
        }
    }

    private func window(_ settings: JSON) throws -> SlidingWindow<Int> {
        try SlidingWindow(
            seconds: settings[at: "window"].number!, step: settings[at: "step"].number!,
            rate: settings[at: "rate"].number!)
    }
}

extension Rule {
    /// From the fields of a rule file, less `question`.
    init(fields: JSON) {
        func names(_ value: JSON) -> [String] { (value.array ?? [value]).map { $0.string! } }
        self.init("?", when: fields["when"]?.string, every: fields["every"]?.number)
        on = fields["on"]?.number ?? on
        off = fields["off"]?.number
        hold = fields["hold"]?.integer ?? hold
        cooldown = fields["cooldown"]?.number ?? cooldown
        if let options = fields["options"] {
            question = .choice("?", options: names(options))
            subject = .anyOf(names(fields[at: "option"]))
        }
        if let levels = fields["levels"].map(names), let level = fields["level"] {
            question = .score("?", levels: levels)
            // Swift names a level, where a rule file may also number it.
            subject = .atLeast(level.string ?? levels.dropFirst(level.integer!).first ?? "\(level)")
        }
    }
}
