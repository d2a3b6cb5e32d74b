import Testing

@testable import D3Core

/// Lazy looks against Python's, and against asking every rule that is due about every window.
struct ScheduleTests {
    private typealias Transition = Schedule<Int>.Transition
    /// `nil` is a break.
    private typealias Look = (time: Double, probabilities: Keyed<Double>, changed: [String])?

    @Test func goldenCases() async throws {
        let cases = try Fixtures.shared("schedule")[at: "cases"].list
        #expect(!cases.isEmpty)
        for each in cases {
            let rules = try each[at: "rules"].list.map {
                ($0.list[0].string!, try CheckedRule(Rule(fields: $0.list[1])))
            }
            let looks = each[at: "looks"].list.map { look -> Look in
                guard let parts = look.array else { return nil }
                let changed = parts[2].list.map { $0.string! }
                return (parts[0].number!, parts[1].object!.mapValues { $0.number! }, changed)
            }
            let (changes, passes, tally) = try await run(Schedule(Keyed(rules)), over: looks)
            let name = Comment(rawValue: each[at: "name"].description)
            let events = each[at: "events"].list.map(\.list).map {
                "\($0[0].string!) \($0[1].string!) \($0[2].number!) \($0[3].number!)"
            }
            #expect(
                changes.map { "\($0.rule) \($0.change) \($0.time) \($0.probability)" } == events,
                name)
            let asked = passes.map { [.integer($0), .array($1.map(JSON.string))] as JSON }
            #expect(asked == each[at: "passes"].list, name)
            func count(_ fate: String) -> Int { each[at: "tally"][fate]?.integer ?? 0 }
            let expected = Watch.Tally(
                made: count("made"), lazy: count("lazy"), still: count("still"),
                resting: count("resting"), questions: passes.flatMap(\.rules).count)
            #expect(tally == expected, name)
        }
    }

    @Test(arguments: [3, 64])
    func lazyLooksGiveTheSameEventsAndNeverAskMore(mostKept: Int) async throws {
        var events = 0
        for seed in 0..<150 {
            let (rules, looks) = try draw(seed: seed)
            let (expected, questions) = try askingEverything(rules, over: looks)
            var schedule = try Schedule<Int>(rules, mostKept: mostKept)
            schedule.isEager = seed % 5 == 0
            let (changes, passes, tally) = try await run(schedule, over: looks)
            let asked = passes.flatMap { index, rules in rules.map { "\(index) \($0)" } }
            try #require(changes == expected, "seed \(seed)")
            #expect(tally.questions == Set(asked).count && asked.count <= questions, "seed \(seed)")
            #expect(tally.made == Set(passes.map(\.look)).count, "seed \(seed)")
            #expect(tally.due == looks.count { $0 != nil }, "seed \(seed)")
            events += changes.count
        }
        #expect(events > 1_000)
    }

    private func run(_ schedule: Schedule<Int>, over looks: [Look]) async throws -> (
        changes: [Transition], passes: [(look: Int, rules: [String])], tally: Watch.Tally
    ) {
        var schedule = schedule
        var changes: [Transition] = []
        var passes: [(look: Int, rules: [String])] = []
        for (index, look) in looks.enumerated() {
            guard let look else {
                schedule.interrupt()
                continue
            }
            let found = try await schedule.advance(to: index, at: look.time) {
                look.changed.contains($0)
            } ask: { index, rules in
                passes.append((index, rules))
                return Keyed(rules.map { ($0, looks[index]!.probabilities[$0]!) })
            }
            #expect(found.allSatisfy { $0.time == look.time }, "an event came late")
            changes += found
        }
        return (changes, passes, schedule.tally)
    }

    private func askingEverything(_ rules: Keyed<CheckedRule>, over looks: [Look]) throws -> (
        changes: [Transition], questions: Int
    ) {
        let rules = try rules.parentsFirst()
        var triggers = rules.mapValues(\.trigger)
        var (last, stale) = ([String: Double](), Set(rules.keys))
        var (changes, questions) = ([Transition](), 0)
        for look in looks {
            guard let (time, probabilities, changed) = look else {
                for name in rules.keys { triggers[name]!.interrupt() }
                stale = Set(rules.keys)
                continue
            }
            stale.formUnion(changed)
            let before = triggers
            for (name, rule) in rules {
                let (was, asked) = (before[name]!, last[name] ?? -.infinity)
                var own: Transition?
                if rule.when.map({ before[$0]!.isActive }) ?? true,
                    time - asked + 0.001 >= rule.every ?? 0,
                    stale.contains(name) || was.streak > 0 || was.isCooling(at: asked)
                {
                    let probability = probabilities[name]!
                    own = triggers[name]!.observe(probability, at: time).map {
                        Transition(rule: name, change: $0, time: time, probability: probability)
                    }
                    (last[name], questions) = (time, questions + 1)
                    stale.remove(name)
                }
                if let parent = changes.last(where: { $0.rule == rule.when }),
                    parent.change == .end, parent.time == time
                {
                    if own?.change != .end {
                        let forced = Transition(
                            rule: name, change: .end, time: time, probability: parent.probability,
                            cause: parent.rule)
                        own = was.isActive ? forced : nil
                    }
                    triggers[name]!.interrupt()
                    triggers[name]!.end(at: was.isActive ? time : nil)
                    last[name] = nil
                    stale.insert(name)
                }
                if let own { changes.append(own) }
            }
        }
        return (changes, questions)
    }

    private func draw(seed: Int) throws -> (rules: Keyed<CheckedRule>, looks: [Look]) {
        var generator = Seeded(state: UInt64(seed))
        func oneOf<Value>(_ values: [Value]) -> Value { values.randomElement(using: &generator)! }
        func happens(_ chance: Double) -> Bool { .random(in: 0..<1, using: &generator) < chance }
        var rules: Keyed<CheckedRule> = [:]
        for name in ["a", "b", "c", "d"].prefix(oneOf([1, 2, 3, 4])) {
            var rule = Rule("?", on: oneOf([0.3, 0.5, 0.8]), hold: oneOf([1, 2, 2, 3, 4, 7]))
            (rule.off, rule.cooldown) = (oneOf([0.2, rule.on]), oneOf([0, 0, 1, 4, 15]))
            if seed % 2 == 1 {
                rule.when = oneOf([nil] + rules.keys.map(Optional.some))
                rule.every = oneOf([nil, nil, 2, 3.5])
            }
            rules[name] = try CheckedRule(rule)
        }
        let (restless, moving) = (oneOf([0.05, 0.2, 0.6]), oneOf([1, 1, 0.5, 0.1]))
        var (time, levels) = (0.0, rules.mapValues { _ in 0.0 })
        let looks = (0..<120).map { _ -> Look in
            time += oneOf([1, 1, 1, 1, 0.5, 5])
            levels = levels.mapValues {
                happens(restless) ? oneOf([0.05, 0.2, 0.3, 0.5, 0.8, 0.95, 0.95]) : $0
            }
            let probabilities = levels.mapValues { $0 + oneOf([0, 0, 0.01, 0.02]) }
            let changed = rules.keys.filter { _ in happens(moving) }
            return happens(0.02) ? nil : (time, probabilities, changed)
        }
        return (Keyed(rules.shuffled(using: &generator).map { ($0.key, $0.value) }), looks)
    }
}
