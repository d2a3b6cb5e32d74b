extension Question {
    /// One of an enum's cases. The model reads each one's raw value if that is a string, or else
    /// its name. ``Answer/choice(of:)`` gives the case back.
    ///
    /// - Parameters:
    ///   - instructions: What to ask.
    ///   - type: The enum.
    ///   - description: What a case means, if its name does not say enough.
    public static func choice<Option: CaseIterable>(
        _ instructions: String, of type: Option.Type,
        describedBy description: (Option) -> String? = { _ in nil }
    ) -> Self {
        choice(instructions, options: Keyed(type.allCases.map { (key(of: $0), description($0)) }))
    }
}

extension Answer {
    /// The most probable case, if the question was a choice of this enum.
    public func choice<Option: CaseIterable>(of type: Option.Type) -> Option? {
        choice.flatMap { Keyed(type.allCases.map { (key(of: $0), $0) })[$0] }
    }

    /// A case's probability, if the question was a choice of its enum.
    public func probability(of option: some CaseIterable) -> Double? {
        kind == .choice ? probabilities[key(of: option)] : nil
    }
}

extension Rule.Subject {
    /// Any of these cases of the enum that the question is a choice of.
    public static func anyOf(cases: [some CaseIterable]) -> Self {
        .anyOf(cases.map { key(of: $0) })
    }
}

private func key(of option: some CaseIterable) -> String {
    func rawValue(of option: some RawRepresentable) -> String? { option.rawValue as? String }
    return (option as? any RawRepresentable).flatMap { rawValue(of: $0) } ?? "\(option)"
}
