import Foundation

/// A JSON value that reads in a prompt exactly as Python writes it. Write one as a literal:
///
///     let state: JSON = ["order": 58821, "paid": true, "items": ["lamp", "bulb"], "note": nil]
///
/// The models were trained on Python's text. Foundation's JSON would lose the order of keys, write
/// `1.0` as `1` and escape `/`, each of which changes the tokens.
public enum JSON: Sendable, Equatable {
    case null
    case bool(Bool)
    case integer(Int)
    /// The decimal digits of an integer beyond the range of `Int`.
    case bigInteger(String)
    case double(Double)
    case string(String)
    case array([JSON])
    case object(Keyed<JSON>)

    /// Parses strict JSON in UTF-8, keeping the order of keys and refusing a repeated one.
    public init(parsing data: Data) throws {
        self = try JSONScanner.scan(data) { try $0.value() }
    }

    /// An object's member, or `nil` if this is not an object or has no such member.
    public subscript(key: String) -> JSON? { object?[key] }
}

extension JSON {
    package var string: String? { if case .string(let value) = self { value } else { nil } }
    package var integer: Int? { if case .integer(let value) = self { value } else { nil } }
    package var array: [JSON]? { if case .array(let value) = self { value } else { nil } }
    package var object: Keyed<JSON>? { if case .object(let value) = self { value } else { nil } }

    package var number: Double? {
        if case .double(let value) = self { value } else { integer.map(Double.init) }
    }

    /// What Python takes for false.
    var isFalsy: Bool {
        switch self {
        case .null, .bool(false), .integer(0), .double(0), .string(""): true
        case .array(let elements): elements.isEmpty
        case .object(let members): members.isEmpty
        default: false
        }
    }

    static let maxDepth = 100

    /// Refuses what a value built in code can hold and strict JSON cannot.
    func check(as name: String, depth: Int = 1) throws {
        func error(_ found: String) -> D3Error { D3Error(.request, "\(name) \(found)") }
        switch self {
        case .double(let value) where !value.isFinite:
            throw error("holds \(value), which JSON cannot express")
        case .bigInteger(let digits):
            guard (try? JSON(parsing: Data(digits.utf8))) == self else {
                throw error("holds \(digits.quoted), which is not an integer too large for Int")
            }
        case .array, .object:
            guard depth <= Self.maxDepth else {
                throw D3Error(.limit, "\(name) is nested over \(Self.maxDepth) deep; flatten it")
            }
            if let key = object?.keys.firstRepeated {
                throw error("has the key \(key.quoted) twice")
            }
            for child in array ?? object?.values ?? [] {
                try child.check(as: name, depth: depth + 1)
            }
        default:
            break
        }
    }
}

extension JSON: ExpressibleByNilLiteral, ExpressibleByBooleanLiteral, ExpressibleByIntegerLiteral,
    ExpressibleByFloatLiteral, ExpressibleByStringInterpolation, ExpressibleByArrayLiteral,
    ExpressibleByDictionaryLiteral
{
    public init(nilLiteral: ()) { self = .null }
    public init(booleanLiteral value: Bool) { self = .bool(value) }
    public init(integerLiteral value: Int) { self = .integer(value) }
    public init(floatLiteral value: Double) { self = .double(value) }
    public init(stringLiteral value: String) { self = .string(value) }
    public init(arrayLiteral elements: JSON...) { self = .array(elements) }
    public init(dictionaryLiteral members: (String, JSON)...) { self = .object(Keyed(members)) }
}
