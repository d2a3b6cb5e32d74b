// A bundle carries each rule as its table in the rule file.
extension Rule {
    private static let fields: Set = [
        "question", "on", "off", "hold", "cooldown", "options", "option", "levels", "level", "yes",
        "no", "state", "crop", "when", "every",
    ]

    /// Only their types are checked here. A watch checks them as it does any rules.
    static func all(in tables: Field) throws -> Keyed<Rule> {
        guard let names = tables.value.object?.keys else { throw tables.mustBe("an object") }
        return try Keyed(names.map { ($0, try Rule(table: tables[$0])) })
    }

    private init(table: Field) throws {
        // To ignore a field would be to watch for something else.
        if let unknown = table.value.object?.keys.first(where: { !Self.fields.contains($0) }) {
            throw D3Error(.bundle, "\(table[unknown].path) is unknown; update this package")
        }
        func number(_ key: String) throws -> Double? { try table[key].optional { try $0.number() } }
        func text(_ key: String) throws -> String? { try table[key].optional { try $0.string() } }

        let (question, subject) = try Self.watched(in: table)
        self.init(question, watching: subject)
        on = try number("on") ?? on
        hold = try table["hold"].optional { try $0.integer(in: 1...Int.max) } ?? hold
        cooldown = try number("cooldown") ?? cooldown
        (off, every) = try (number("off"), number("every"))
        (yes, no, when) = try (text("yes"), text("no"), text("when"))
        state = table["state"].value
        crop = try table["crop"].optional { field -> Watch.Region in
            let edges = try field.list { try $0.number() }
            guard edges.count == 4, edges[0] < edges[2], edges[1] < edges[3] else {
                throw field.mustBe("the left, top, right and bottom edges")
            }
            return (edges[0]...edges[2], edges[1]...edges[3])
        }
    }

    private static func watched(in table: Field) throws -> (Question, Subject) {
        func names(_ field: Field) throws -> [String] {
            try field.value.string.map { [$0] } ?? field.list { try $0.string() }
        }
        let (words, options) = (try table["question"].string(), table["options"])
        if let levels = try table["levels"].optional(names) {
            let level = table["level"]
            let lowest = try level.value.string ?? levels[level.integer(in: 0...levels.count - 1)]
            return (.score(words, levels: levels), .atLeast(lowest))
        }
        guard options.value != .null else { return (.noul(words), .yes) }
        let criteria: Keyed<JSON> =
            try options.value.object?.mapValues { $0.isFalsy ? .null : $0 }
            ?? Keyed(names(options).map { ($0, JSON.null) })
        let question: JSON = [
            "type": "choice", "instructions": .string(words), "criteria": .object(criteria),
        ]
        return (Question(json: question), .anyOf(try names(table["option"])))
    }
}
