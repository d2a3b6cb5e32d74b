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
}

/// Turns the model's answers into events, by a watch's rules.
struct RuleEvaluator: Sendable {
    private var triggers: Keyed<Trigger>

    init(_ rules: Keyed<Rule>) throws {
        triggers = try rules.mapPairs { name, rule in
            try naming("rule \(name.quoted)") { try Trigger(rule) }
        }
    }

    /// The look, then the starts and the ends that it brings.
    mutating func events(at window: Watch.Window, answers: Keyed<Answer>) -> [Watch.Event] {
        var probabilities: Keyed<Double> = [:]
        var changes: [Watch.Event] = []
        let time = window.time
        for (rule, answer) in answers {
            guard let probability = triggers[rule]?.probability(in: answer) else { continue }
            probabilities[rule] = probability
            switch triggers[rule]?.observe(probability, at: time) {
            case .start: changes.append(.start(rule: rule, time: time, probability: probability))
            case .end: changes.append(.end(rule: rule, time: time, probability: probability))
            case nil: break
            }
        }
        let look = Watch.Look(
            time: time, frames: window.frames, answers: answers, probabilities: probabilities,
            skipped: window.skipped)
        return [.look(look)] + changes
    }

    mutating func interrupt() {
        for name in triggers.keys { triggers[name]?.interrupt() }
    }
}

/// A valid rule and where it stands. It is told the time, and never reads a clock.
struct Trigger: Sendable {
    enum Change {
        case start, end
    }

    private let rule: Rule
    private let off: Double
    /// The places of the watched options in an answer.
    private let watched: [Int]
    private var isActive = false
    /// Looks in a row that spoke for a change.
    private var streak = 0
    private var ended = -Double.infinity

    init(_ rule: Rule) throws {
        self.rule = rule
        off = rule.off ?? min(0.5, rule.on)
        try Self.require(
            rule.on > 0 && rule.on <= 1, "on must be above 0 and up to 1, not \(rule.on)")
        try Self.require(off > 0 && off <= rule.on, "off must be above 0 and up to on, not \(off)")
        try Self.require(rule.hold >= 1, "hold must be 1 look or more, not \(rule.hold)")
        try Self.require(rule.cooldown >= 0, "cooldown must be 0 s or more, not \(rule.cooldown)")
        watched = try Self.places(watchedBy: rule)
    }

    func probability(in answer: Answer) -> Double {
        min(1, watched.reduce(0) { $0 + answer.probabilities[$1].value })
    }

    /// Takes one more look into account, and says what it changed.
    mutating func observe(_ probability: Double, at time: Double) -> Change? {
        let crossed = isActive ? probability < off : probability >= rule.on
        streak = crossed ? streak + 1 : 0
        guard streak >= rule.hold, isActive || time - ended + timeTolerance >= rule.cooldown else {
            return nil
        }
        if isActive { ended = time }
        isActive.toggle()
        streak = 0
        return isActive ? .start : .end
    }

    /// Notes a break in the frames, which is evidence of nothing: an active rule stays so.
    mutating func interrupt() {
        streak = 0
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

    private static func require(_ condition: Bool, _ message: @autoclosure () -> String) throws {
        if !condition { throw D3Error(.request, message()) }
    }
}
