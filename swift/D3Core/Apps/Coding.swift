import Foundation

// The stored forms of the public types. Coders may reorder keys and write 1.0 as 1, either of which
// changes a prompt, so what has an order is stored as a list, and free JSON as its text.

private let version = 1

extension Encoder {
    fileprivate func versioned() throws -> KeyedEncodingContainer<AnyKey> {
        var fields = container(keyedBy: AnyKey.self)
        try fields.encode(version, forKey: "version")
        return fields
    }
}

extension Decoder {
    fileprivate func versioned() throws -> KeyedDecodingContainer<AnyKey> {
        let fields = try container(keyedBy: AnyKey.self)
        let found: Int = try fields.optional("version") ?? version
        guard found == version else {
            throw fields.error("version", "is \(found), not \(version); update this package")
        }
        return fields
    }
}

extension KeyedEncodingContainer<AnyKey> {
    fileprivate mutating func set<Value: Encodable>(_ key: AnyKey, _ value: Value?) throws {
        try encodeIfPresent(value, forKey: key)
    }

    fileprivate mutating func set(_ key: AnyKey, textOf json: JSON) throws {
        try json.check(as: key.stringValue)  // Or it could not be read back.
        try encode(json.description, forKey: key)
    }
}

extension KeyedDecodingContainer<AnyKey> {
    fileprivate func required<Value: Decodable>(_ key: AnyKey) throws -> Value {
        try decode(Value.self, forKey: key)
    }

    fileprivate func optional<Value: Decodable>(_ key: AnyKey) throws -> Value? {
        try decodeIfPresent(Value.self, forKey: key)
    }

    fileprivate func json(_ key: AnyKey) throws -> JSON {
        let text: String = try required(key)
        do {
            return try JSON(parsing: Data(text.utf8))
        } catch let failure {
            throw error(key, "cannot be read: \(failure)")
        }
    }

    fileprivate func error(_ key: AnyKey, _ reason: String) -> DecodingError {
        .dataCorruptedError(forKey: key, in: self, debugDescription: "\(key.stringValue) \(reason)")
    }
}

extension Keyed: Encodable where Value: Encodable {
    public func encode(to encoder: any Encoder) throws {
        var list = encoder.unkeyedContainer()
        for (key, value) in self {
            var pair = list.nestedContainer(keyedBy: AnyKey.self)
            try pair.encode(key, forKey: "key")
            try pair.encode(value, forKey: "value")
        }
    }
}

extension Keyed: Decodable where Value: Decodable {
    public init(from decoder: any Decoder) throws {
        var list = try decoder.unkeyedContainer()
        var pairs: [(String, Value)] = []
        while !list.isAtEnd {
            let pair = try list.nestedContainer(keyedBy: AnyKey.self)
            pairs.append((try pair.required("key"), try pair.required("value")))
        }
        self.init(pairs)
    }
}

extension Question.Kind: Codable {}

extension Question: Codable {
    public init(from decoder: any Decoder) throws {
        self.init(json: try decoder.versioned().json("json"))
    }

    public func encode(to encoder: any Encoder) throws {
        var fields = try encoder.versioned()
        try fields.set("json", textOf: json)
    }
}

extension Answer: Codable {
    public init(from decoder: any Decoder) throws {
        let fields = try decoder.versioned()
        try self.init(
            kind: fields.required("type"), probabilities: fields.required("probabilities"),
            legend: fields.optional("legend"))
    }

    public func encode(to encoder: any Encoder) throws {
        var fields = try encoder.versioned()
        try fields.set("type", kind)
        try fields.set("probabilities", probabilities)
        try fields.set("legend", legend)
    }
}

extension Response: Codable {
    public init(from decoder: any Decoder) throws {
        let fields = try decoder.versioned()
        try self.init(
            model: fields.required("model"), answers: fields.required("answers"),
            inputTokens: fields.required("inputTokens"))
    }

    public func encode(to encoder: any Encoder) throws {
        var fields = try encoder.versioned()
        try fields.set("model", model)
        try fields.set("answers", answers)
        try fields.set("inputTokens", inputTokens)
    }
}

extension Rule: Codable {
    private static let fieldNames = [
        "version", "question", "anyOf", "atLeast", "on", "off", "hold", "cooldown", "yes", "no",
        "when", "every", "state", "crop",
    ]

    /// Only `question` is required, and that may be a noul's text. An unknown key is refused.
    public init(from decoder: any Decoder) throws {
        let fields = try decoder.versioned()
        if let key = fields.allKeys.first(where: { !Self.fieldNames.contains($0.stringValue) }) {
            throw fields.error(key, "is not one of \(Self.fieldNames.joined(separator: ", "))")
        }
        if let text = try? fields.decode(String.self, forKey: "question") {
            self.init(.noul(text), watching: .yes)
        } else {
            self.init(try fields.decode(Question.self, forKey: "question"), watching: .yes)
        }
        if let options: [String] = try fields.optional("anyOf") { subject = .anyOf(options) }
        if let level: String = try fields.optional("atLeast") { subject = .atLeast(level) }
        if let value: Double = try fields.optional("on") { on = value }
        if let value: Int = try fields.optional("hold") { hold = value }
        if let value: Double = try fields.optional("cooldown") { cooldown = value }
        off = try fields.optional("off")
        yes = try fields.optional("yes")
        no = try fields.optional("no")
        when = try fields.optional("when")
        every = try fields.optional("every")
        if fields.contains("state") { state = try fields.json("state") }
        if let edges: [Double] = try fields.optional("crop") {
            guard edges.count == 4, edges[0] <= edges[2], edges[1] <= edges[3] else {
                throw fields.error("crop", "must be [left, top, right, bottom]")
            }
            crop = (edges[0]...edges[2], edges[1]...edges[3])
        }
    }

    public func encode(to encoder: any Encoder) throws {
        var fields = try encoder.versioned()
        try fields.set("question", question)
        switch subject {
        case .yes: break
        case .anyOf(let options): try fields.set("anyOf", options)
        case .atLeast(let level): try fields.set("atLeast", level)
        }
        try fields.set("on", on)
        try fields.set("off", off)
        try fields.set("hold", hold)
        try fields.set("cooldown", cooldown)
        try fields.set("yes", yes)
        try fields.set("no", no)
        try fields.set("when", when)
        try fields.set("every", every)
        if state != .null { try fields.set("state", textOf: state) }
        if let (x, y) = crop {
            try fields.set("crop", [x.lowerBound, y.lowerBound, x.upperBound, y.upperBound])
        }
    }
}

/// A look is stored without its frames, which would add a megabyte to each.
extension Watch.Look: Codable {
    public init(from decoder: any Decoder) throws {
        let fields = try decoder.versioned()
        try self.init(
            time: fields.required("time"), answers: fields.required("answers"),
            probabilities: fields.required("probabilities"), skipped: fields.required("skipped"))
    }

    public func encode(to encoder: any Encoder) throws {
        var fields = try encoder.versioned()
        try fields.set("time", time)
        try fields.set("answers", answers)
        try fields.set("probabilities", probabilities)
        try fields.set("skipped", skipped)
    }
}

extension Watch.Update: Codable {
    public init(from decoder: any Decoder) throws {
        let fields = try decoder.versioned()
        switch try fields.decode(String.self, forKey: "type") {
        case "look": self = .look(try fields.required("look"))
        case "start":
            self = try .start(
                rule: fields.required("rule"), time: fields.required("time"),
                probability: fields.required("probability"))
        case "end":
            self = try .end(
                rule: fields.required("rule"), time: fields.required("time"),
                probability: fields.required("probability"), cause: fields.optional("cause"))
        case "offline": self = .offline
        case "online": self = .online
        case "blind": self = .blind(reason: try fields.required("reason"))
        case "sighted": self = .sighted
        case let type: throw fields.error("type", "\(type.quoted) is unknown")
        }
    }

    public func encode(to encoder: any Encoder) throws {
        var fields = try encoder.versioned()
        func set(_ type: String, _ rule: String, _ time: Double, _ probability: Double) throws {
            try fields.set("type", type)
            try fields.set("rule", rule)
            try fields.set("time", time)
            try fields.set("probability", probability)
        }
        switch self {
        case .look(let look):
            try fields.set("type", "look")
            try fields.set("look", look)
        case .start(let rule, let time, let probability):
            try set("start", rule, time, probability)
        case .end(let rule, let time, let probability, let cause):
            try set("end", rule, time, probability)
            try fields.set("cause", cause)
        case .offline: try fields.set("type", "offline")
        case .online: try fields.set("type", "online")
        case .blind(let reason):
            try fields.set("type", "blind")
            try fields.set("reason", reason)
        case .sighted: try fields.set("type", "sighted")
        }
    }
}

/// An event is stored as the update that it stands for.
extension Watch.Event: Codable {
    public init(from decoder: any Decoder) throws {
        guard let event = Self(try Watch.Update(from: decoder)) else {
            throw try decoder.versioned().error("type", "is that of a Watch.Update, not an event")
        }
        self = event
    }

    public func encode(to encoder: any Encoder) throws {
        let update: Watch.Update =
            switch self {
            case .look(let look): .look(look)
            case .start(let rule, let time, let probability):
                .start(rule: rule, time: time, probability: probability)
            case .end(let rule, let time, let probability):
                .end(rule: rule, time: time, probability: probability, cause: nil)
            case .offline: .offline
            case .online: .online
            }
        try update.encode(to: encoder)
    }
}
