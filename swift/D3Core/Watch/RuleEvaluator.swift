/// Turns windows into updates, by asking the model what the schedule needs to know.
struct RuleEvaluator: Sendable {
    enum Outcome {
        case unasked
        case answered([Watch.Update])
        case failed(any Error)
    }

    private(set) var schedule: Schedule<Watch.Window>
    private let model: any DecisionMaker
    private let rules: Keyed<CheckedRule>
    private let checked: Keyed<CheckedQuestion>
    private let options: Watch.Options
    /// The time of the last window in which each crop counted as changed.
    private var lastChanged: [Box: Double] = [:]
    /// Looks since the last that was reported.
    private var unreported = 0

    init(_ model: any DecisionMaker, rules: Keyed<Rule>, options: Watch.Options) throws {
        self.rules = try rules.mapPairs { name, rule in
            try naming("rule \(name.quoted)") { try CheckedRule(rule, crop: options.crop) }
        }
        let limits = (model as? DecisionModel)?.limits ?? Limits()
        checked = try self.rules.mapValues(\.question).checked(within: limits)
        schedule = try Schedule(self.rules)
        (self.model, self.options) = (model, options)
    }

    var crops: Set<Box> { Set(rules.values.map(\.crop)) }

    /// The crops in which a frame of this time will be seen, if the rules keep their rhythm.
    func crops(expectedAt time: Double, slowdown: Int) -> Set<Box> {
        let expected = schedule.regulars.filter { _, asked, looks in
            let period = options.step * Double(looks) * Double(max(1, slowdown))
            let wait = asked - time + 0.5 / options.rate
            return wait - period * (wait / period).rounded(.down) < options.window
        }
        return Set(expected.compactMap { rules[$0.rule]?.crop })
    }

    /// The look, if any rule was asked about this window, then the starts and the ends.
    mutating func look(at window: Watch.Window, eagerly: Bool) async -> Outcome {
        let changed = changedCrops(in: window)
        let before = self
        var newest: Keyed<Answer> = [:]
        unreported += window.skipped + 1
        schedule.isEager = eagerly
        do {
            let transitions = try await schedule.advance(to: window, at: window.time) { name in
                before.rules[name].map { changed.contains($0.crop) } ?? true
            } ask: { asked, names in
                let answers = try await before.ask(names, about: asked)
                if asked.time == window.time { newest = answers }
                return before.probabilities(in: answers)
            }
            guard schedule.tally.questions > before.schedule.tally.questions else {
                return .unasked
            }
            return .answered(try report(newest, about: window) + transitions.map(Self.update))
        } catch {
            return .failed(error)
        }
    }

    mutating func interrupt() {
        schedule.interrupt()
        unreported = 0
    }

    /// The crops that are not still in the next window: all of them, without a gate.
    private mutating func changedCrops(in window: Watch.Window) -> Set<Box> {
        guard let longest = options.skipStill else { return crops }
        let changed = crops.filter { crop in
            guard let last = lastChanged[crop] else { return true }
            // Motion in the last such window counts again, so that what it left is seen at rest.
            let motion = window.frames.last?.lastMotion[crop] ?? -.infinity
            return motion >= last - options.reach || window.time - last + timeTolerance >= longest
        }
        for crop in changed { lastChanged[crop] = window.time }
        return changed
    }

    /// Makes one request for each crop and state that these rules have.
    private func ask(_ names: [String], about window: Watch.Window) async throws -> Keyed<Answer> {
        // Labelled from the window's start, as a clip is, so the hour of day changes no answer.
        let times = window.frames.indices.map { Double($0) / options.rate }
        var waiting = names.compactMap { name in rules[name].map { (name, $0) } }
        var answers: Keyed<Answer> = [:]
        while let (_, first) = waiting.first {
            let questions = waiting.filter { $1.sharesPass(with: first) }.map { ($0, $1.question) }
            waiting.removeAll { $1.sharesPass(with: first) }
            let video = Video(frames: try window.fitted(to: first.crop), timestamps: times)
            let response = try await model.ask(
                Keyed(questions), state: first.state, videos: [video])
            for (name, _) in questions {
                answers[name] = try naming("rule \(name.quoted)") {
                    guard let answer = response[name], let question = checked[name] else {
                        throw D3Error(.request, "the model gave no answer")
                    }
                    return model is DecisionModel ? answer : try answer.fitted(to: question)
                }
            }
        }
        return answers
    }

    private func probabilities(in answers: Keyed<Answer>) -> Keyed<Double> {
        byRule(answers) { $0.probability(in: $1) }
    }

    /// A value for each rule that has an answer, in the order in which the rules were given.
    private func byRule<Value>(
        _ answers: Keyed<Answer>, _ value: (CheckedRule, Answer) throws -> Value
    ) rethrows -> Keyed<Value> {
        Keyed(
            try rules.compactMap { name, rule in
                try answers[name].map { (name, try value(rule, $0)) }
            })
    }

    private mutating func report(_ answers: Keyed<Answer>, about window: Watch.Window) throws
        -> [Watch.Update]
    {
        let frames = try byRule(answers) { rule, _ in try window.fitted(to: rule.crop) }
        guard !frames.isEmpty else { return [] }
        let look = Watch.Look(
            time: window.time, framesByRule: frames,
            answers: byRule(answers) { $1 }, probabilities: probabilities(in: answers),
            skipped: unreported - 1)
        unreported = 0
        return [.look(look)]
    }

    private static func update(_ transition: Schedule<Watch.Window>.Transition) -> Watch.Update {
        let (rule, time, probability) = (transition.rule, transition.time, transition.probability)
        return switch transition.change {
        case .start: .start(rule: rule, time: time, probability: probability)
        case .end: .end(rule: rule, time: time, probability: probability, cause: transition.cause)
        }
    }
}

extension CheckedRule {
    fileprivate func sharesPass(with other: CheckedRule) -> Bool {
        crop == other.crop
            && PromptTemplate.block(ofState: state).utf8
                .elementsEqual(PromptTemplate.block(ofState: other.state).utf8)
    }
}

extension Watch.Window {
    fileprivate func fitted(to crop: Box) throws -> [RGBImage] {
        try frames.map { try $0.fitted(to: crop) }
    }
}
