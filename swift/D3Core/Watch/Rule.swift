/// Something to watch for: a question, the part of its answer that matters, and the thresholds
/// that turn a wavering probability into one start and one end.
public struct Rule: Sendable {
    /// The part of an answer whose probability a rule follows.
    public enum Subject: Sendable {
        /// A noul's yes.
        case yes
        /// Any of these options of a choice. Their probabilities are added.
        case anyOf([String])
        /// This level of a score, or any higher one.
        case atLeast(String)
    }

    public var question: Question
    public var subject: Subject
    /// The rule starts at or above this probability.
    public var on: Double
    /// The rule ends below this probability. Without it, that is 0.5, or `on` if that is lower.
    public var off: Double?
    /// How many looks in a row it takes to start, and to end.
    public var hold: Int
    /// Seconds after an end before the rule may start again.
    public var cooldown: Double
    /// What counts as a noul's yes, in words.
    public var yes: String?
    /// What counts as its no.
    public var no: String?
    /// Context for the model: text, or any other JSON.
    public var state: JSON = nil
    /// The part of the whole frame to watch, in place of the watch's.
    public var crop: Watch.Region?
    /// Another rule's name. This one is asked only while that is active, and ends with it.
    public var when: String?
    /// The fewest seconds from one look to the next. `hold` counts those looks.
    public var every: Double?

    /// A rule that follows the probability of yes.
    public init(
        _ question: String, on: Double = 0.8, off: Double? = nil, hold: Int = 2,
        cooldown: Double = 0
    ) {
        self.init(.noul(question), watching: .yes, on: on, off: off, hold: hold, cooldown: cooldown)
    }

    /// A rule on any type of question.
    public init(
        _ question: Question, watching subject: Subject, on: Double = 0.8, off: Double? = nil,
        hold: Int = 2, cooldown: Double = 0
    ) {
        (self.question, self.subject) = (question, subject)
        (self.on, self.off, self.hold, self.cooldown) = (on, off, hold, cooldown)
    }

    /// A rule that follows the probability of yes, and says when and where that matters.
    public init(
        _ question: String, on: Double = 0.8, off: Double? = nil, hold: Int = 2,
        cooldown: Double = 0, yes: String? = nil, no: String? = nil, state: JSON = nil,
        crop: Watch.Region? = nil, when: String? = nil, every: Double? = nil
    ) {
        self.init(
            .noul(question), watching: .yes, on: on, off: off, hold: hold, cooldown: cooldown,
            state: state, crop: crop, when: when, every: every)
        (self.yes, self.no) = (yes, no)
    }

    /// A rule on any type of question, which says when and where it matters.
    public init(
        _ question: Question, watching subject: Subject, on: Double = 0.8, off: Double? = nil,
        hold: Int = 2, cooldown: Double = 0, state: JSON = nil, crop: Watch.Region? = nil,
        when: String? = nil, every: Double? = nil
    ) {
        self.init(question, watching: subject, on: on, off: off, hold: hold, cooldown: cooldown)
        (self.state, self.crop, self.when, self.every) = (state, crop, when, every)
    }
}

/// A valid rule.
struct CheckedRule: Sendable {
    /// With the rule's words for yes and no.
    let question: Question
    let state: JSON
    let crop: Box
    let when: String?
    let every: Double?
    /// At rest.
    let trigger: Trigger
    /// The places of the watched options in an answer.
    private let watched: [Int]

    init(_ rule: Rule, crop: Watch.Region = (0...1, 0...1)) throws {
        trigger = try Trigger(rule)
        watched = try Self.places(watchedBy: rule)
        for (field, text) in [("yes", rule.yes), ("no", rule.no), ("when", rule.when)] {
            guard let text, text.allSatisfy(\.isWhitespace) else { continue }
            throw D3Error(.request, "\(field) must be some text, not \(text.quoted)")
        }
        question = try Self.question(of: rule)
        try rule.state.check(as: "state")
        self.crop = try Box(rule.crop ?? crop, as: "crop")
        try checkSeconds(rule.every, as: "every")
        (state, when, every) = (rule.state, rule.when, rule.every)
    }

    func probability(in answer: Answer) -> Double {
        min(1, watched.reduce(0) { $0 + answer.probabilities[$1].value })
    }

    private static func question(of rule: Rule) throws -> Question {
        guard rule.yes != nil || rule.no != nil else { return rule.question }
        guard case .yes = rule.subject, var members = rule.question.json.object else {
            throw D3Error(
                .request, "yes and no describe a yes-or-no question; describe the options")
        }
        var criteria = members["criteria"]?.object ?? [:]
        if let no = rule.no { criteria["false"] = .string(no) }
        if let yes = rule.yes { criteria["true"] = .string(yes) }
        members["criteria"] = .object(criteria)
        return Question(json: .object(members))
    }

    private static func places(watchedBy rule: Rule) throws -> [Int] {
        func place(of name: String, _ what: String, among names: [String]) throws -> Int {
            guard let place = names.firstIndex(where: { $0.utf8.elementsEqual(name.utf8) }) else {
                let known = names.map(\.quoted).joined(separator: ", ")
                throw D3Error(.request, "\(what) \(name.quoted) is not one of \(known)")
            }
            return place
        }
        let question = try CheckedQuestion(rule.question)
        let options = question.options
        switch (rule.subject, question.kind) {
        case (.yes, .noul):
            return [1]
        case (.anyOf(let names), .choice):
            let places = Set(try names.map { try place(of: $0, "option", among: options.keys) })
            try require(
                !places.isEmpty && places.count < options.count,
                "option names must be some of the options, or the rule could never change")
            return places.sorted()
        case (.atLeast(let name), .score):
            let lowest = try place(of: name, "level", among: options.values)
            try require(lowest > 0, "level \(name.quoted) is the lowest, so it is always reached")
            return Array(lowest..<options.count)
        default:
            throw D3Error(
                .request, "watch a noul with .yes, a choice with .anyOf, a score with .atLeast")
        }
    }
}

extension Keyed<CheckedRule> {
    /// The rules in their order, but with each after the one that its `when` names.
    func parentsFirst() throws -> Self {
        let depths = try keys.map { try lineage(of: $0).count }
        let order = indices.sorted { (depths[$0], $0) < (depths[$1], $1) }
        return Keyed(order.map { (self[$0].key, self[$0].value) })
    }

    /// A rule's name, then that of the rule it waits for, and so on.
    private func lineage(of name: String) throws -> [String] {
        var names = [name]
        while let child = names.last, let parent = self[child]?.when {
            names.append(parent)
            try require(
                self[parent] != nil,
                "rule \(child.quoted): when names no rule \(parent.quoted); use one of "
                    + keys.map(\.quoted).joined(separator: ", "))
            try require(
                names.firstRepeated == nil,
                "rule \(names.map(\.quoted).joined(separator: " waits for ")), so it would never "
                    + "be asked; remove a when")
        }
        return names
    }
}
