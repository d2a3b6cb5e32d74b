/// A value that can stand in a JSON literal as a variable. `Dictionary` cannot: it has no order.
public protocol JSONConvertible {
    var asJSON: JSON { get }
}

extension JSON: JSONConvertible {
    /// A string, number or truth value, or an optional or an array of them.
    public init(_ value: some JSONConvertible) {
        self = value.asJSON
    }

    /// An object whose values may be variables, in the order written.
    ///
    ///     JSON(["order": number, "items": items, "customer": JSON(["name": name])])
    public init(_ members: KeyValuePairs<String, any JSONConvertible>) {
        self = .object(Keyed(members.map { ($0.key, $0.value.asJSON) }))
    }

    public var asJSON: JSON { self }

    init(integer: some BinaryInteger) {
        self = Int(exactly: integer).map(JSON.integer) ?? .bigInteger(String(integer))
    }
}

extension String: JSONConvertible {
    public var asJSON: JSON { .string(self) }
}

extension Bool: JSONConvertible {
    public var asJSON: JSON { .bool(self) }
}

extension Int: JSONConvertible {
    public var asJSON: JSON { .integer(self) }
}

extension Double: JSONConvertible {
    public var asJSON: JSON { .double(self) }
}

extension Float: JSONConvertible {
    /// By way of its digits, or 0.1 would read as 0.10000000149011612.
    public var asJSON: JSON { .double(Double(description) ?? Double(self)) }
}

extension Optional: JSONConvertible where Wrapped: JSONConvertible {
    public var asJSON: JSON { self?.asJSON ?? .null }
}

extension Array: JSONConvertible where Element: JSONConvertible {
    public var asJSON: JSON { .array(map(\.asJSON)) }
}
