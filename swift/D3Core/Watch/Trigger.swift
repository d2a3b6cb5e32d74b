/// A rule's thresholds and where it stands. It is told the time, and never reads a clock.
struct Trigger: Sendable {
    enum Change {
        case start, end
    }

    let hold: Int
    private let on: Double
    private let off: Double
    private let cooldown: Double
    private(set) var isActive = false
    /// Looks in a row that spoke for a change.
    private(set) var streak = 0
    private var ended = -Double.infinity

    init(_ rule: Rule) throws {
        (on, off) = (rule.on, rule.off ?? min(0.5, rule.on))
        (hold, cooldown) = (rule.hold, rule.cooldown)
        try require(on > 0 && on <= 1, "on must be above 0 and up to 1, not \(on)")
        try require(off > 0 && off <= on, "off must be above 0 and up to on, not \(off)")
        try require(hold >= 1, "hold must be 1 look or more, not \(hold)")
        try require(cooldown >= 0, "cooldown must be 0 s or more, not \(cooldown)")
    }

    func isCrossed(by probability: Double) -> Bool {
        isActive ? probability < off : probability >= on
    }

    func isCooling(at time: Double) -> Bool {
        !isActive && time - ended + timeTolerance < cooldown
    }

    /// Takes one more look into account, and says what it changed.
    mutating func observe(_ probability: Double, at time: Double) -> Change? {
        streak = isCrossed(by: probability) ? streak + 1 : 0
        guard streak >= hold, !isCooling(at: time) else { return nil }
        if isActive { ended = time }
        isActive.toggle()
        streak = 0
        return isActive ? .start : .end
    }

    /// Notes a break in the frames, which is evidence of nothing: an active rule stays so.
    mutating func interrupt() {
        streak = 0
    }

    /// Ends the rule with no look. Without a time it never started, and has no cooldown to serve.
    mutating func end(at time: Double?) {
        (isActive, ended) = (false, time ?? ended)
    }
}
