/// A typed question. It is checked when it is asked, so making one never fails.
public struct Question: Sendable, Equatable {
    /// The three types of question, by their names in JSON.
    public enum Kind: String, Sendable {
        case noul, choice, score
    }

    /// The question as a request file or the HTTP server takes it.
    public let json: JSON

    /// A question from its JSON: `type`, `instructions` and `criteria`.
    public init(json: JSON) {
        self.json = json
    }

    /// Yes or no, with an optional description of each.
    public static func noul(_ instructions: String, yes: String? = nil, no: String? = nil) -> Self {
        var criteria: Keyed<JSON> = [:]
        criteria["false"] = no.map(JSON.string)
        criteria["true"] = yes.map(JSON.string)
        return Self(.noul, instructions, criteria: .object(criteria))
    }

    /// One of 1 to 255 options.
    public static func choice(_ instructions: String, options: [String]) -> Self {
        Self(.choice, instructions, criteria: .object(Keyed(options.map { ($0, .null) })))
    }

    /// One of 1 to 255 options, each with a description or `nil`.
    public static func choice(_ instructions: String, options: Keyed<String?>) -> Self {
        let criteria = options.mapValues { $0.map(JSON.string) ?? .null }
        return Self(.choice, instructions, criteria: .object(criteria))
    }

    /// A place on a scale of 2 to 10 levels, lowest first.
    public static func score(_ instructions: String, levels: [String]) -> Self {
        Self(.score, instructions, criteria: .array(levels.map(JSON.string)))
    }

    private init(_ kind: Kind, _ instructions: String, criteria: JSON) {
        json = [
            "type": .string(kind.rawValue), "instructions": .string(instructions),
            "criteria": criteria,
        ]
    }
}

/// A valid question, with the three types reduced to one form: instructions and options.
struct CheckedQuestion: Sendable {
    static let maxOptions = 255
    static let maxLevels = 10

    let kind: Question.Kind
    let instructions: String
    /// Each option's words in the prompt, by its key in the answer.
    let options: Keyed<String>
    let legend: [String]?

    init(_ question: Question) throws {
        guard let given = question.json.object else {
            throw D3Error(.request, "a question is an object with a type")
        }
        let type = given["type"] ?? .null
        let asked = given["instructions"] ?? .null
        let criteria = given["criteria"] ?? .null
        try type.check(as: "type")
        guard let kind = type.string.flatMap(Question.Kind.init) else {
            throw D3Error(.request, "unsupported question type \(type) (choice, noul or score)")
        }
        try asked.check(as: "instructions")
        try criteria.check(as: "criteria")
        self.kind = kind
        instructions = asked.isFalsy ? "Choose the best matching option." : asked.promptText
        options =
            switch kind {
            case .noul: try Self.yesOrNo(criteria)
            case .choice: try Self.choices(criteria)
            case .score: try Self.levels(criteria)
            }
        legend = criteria.array?.map(\.legendText)
    }

    private static func yesOrNo(_ criteria: JSON) throws -> Keyed<String> {
        let usual: Keyed<String> = ["false": "No / false", "true": "Yes / true"]
        guard criteria == .null || criteria.object?.allSatisfy({ usual[$0.key] != nil }) == true
        else {
            throw D3Error(.request, #"noul criteria may only describe "false" and "true""#)
        }
        return usual.mapPairs { key, words in
            criteria[key].flatMap { $0.isFalsy ? nil : $0.promptText } ?? words
        }
    }

    private static func choices(_ criteria: JSON) throws -> Keyed<String> {
        guard let options = criteria.object, (1...maxOptions).contains(options.count) else {
            throw D3Error(
                .request, "choice criteria must map 1 to \(maxOptions) option keys to descriptions")
        }
        guard !options.keys.contains("") else {
            throw D3Error(.request, "choice option keys must be nonempty strings")
        }
        return options.mapPairs { $1 == .null ? $0 : "\($0): \($1.promptText)" }
    }

    private static func levels(_ criteria: JSON) throws -> Keyed<String> {
        guard let levels = criteria.array?.map(\.promptText), (2...maxLevels).contains(levels.count)
        else {
            throw D3Error(
                .request, "score criteria must be an ordered list of 2 to \(maxLevels) levels")
        }
        guard !levels.contains(""), levels.firstRepeated == nil else {
            throw D3Error(.request, "score levels must be distinct and nonempty")
        }
        return Keyed(levels.enumerated().map { (String($0), $1) })
    }
}

extension Keyed<Question> {
    func checked(within limits: Limits) throws -> Keyed<CheckedQuestion> {
        guard !isEmpty else { throw D3Error(.request, "a request needs at least one question") }
        try Limits.check(count, "questions", atMost: limits.questions, name: "questions")
        guard !keys.contains("") else {
            throw D3Error(.request, "question ids must be nonempty strings")
        }
        if let id = keys.firstRepeated {
            throw D3Error(.request, "the question id \(id.quoted) appears twice; rename one")
        }
        return try mapPairs { id, question in
            try naming("question \(id.quoted)") { try CheckedQuestion(question) }
        }
    }
}
