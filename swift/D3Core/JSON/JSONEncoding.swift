import Foundation

extension JSON {
    /// Any `Encodable` value, with its keys in the order in which it encodes them. For a struct,
    /// that is the order of its properties, which `JSONEncoder` would lose.
    ///
    /// A `Dictionary` or a `Set` is sorted, since its order changes at every launch, and the answer
    /// would with it. A `Date` is ISO 8601 in UTC, a `URL` its text, and `Data` is Base64.
    public init(encoding value: some Encodable) throws {
        let root = Node(codingPath: [])
        try root.encode(value)
        self = root.json
    }
}

/// One value as it is being encoded. Containers are filled in any order, so they hold references.
private final class Node: Encoder, SingleValueEncodingContainer {
    let codingPath: [any CodingKey]
    var userInfo: [CodingUserInfoKey: Any] { [:] }
    private(set) var elements: [Node]?
    private var members: Keyed<Node> = [:]
    private var leaf: JSON?

    init(codingPath: [any CodingKey]) {
        self.codingPath = codingPath
    }

    var json: JSON {
        leaf ?? elements.map { .array($0.map(\.json)) } ?? .object(members.mapValues(\.json))
    }

    func member(_ key: any CodingKey) -> Node {
        if let known = members[key.stringValue] { return known }
        let node = Node(codingPath: codingPath + [key])
        members[key.stringValue] = node
        return node
    }

    func nextElement() -> Node {
        let node = Node(codingPath: codingPath + [AnyKey(String(elements?.count ?? 0))])
        elements?.append(node)
        return node
    }

    func container<Key: CodingKey>(keyedBy type: Key.Type) -> KeyedEncodingContainer<Key> {
        KeyedEncodingContainer(Members(node: self))
    }

    func unkeyedContainer() -> any UnkeyedEncodingContainer {
        elements = elements ?? []
        return Elements(node: self)
    }

    func singleValueContainer() -> any SingleValueEncodingContainer { self }

    func encodeNil() { leaf = .null }

    func encode<Value: Encodable>(_ value: Value) throws {
        guard codingPath.count <= JSON.maxDepth else {
            throw D3Error(.limit, "the value is nested over \(JSON.maxDepth) deep; flatten it")
        }
        // By exact type, since `as?` would also unwrap optionals and bridge numbers.
        switch Value.self {
        case is String.Type, is Bool.Type, is Double.Type, is Float.Type:
            leaf = (value as? any JSONConvertible)?.asJSON
        case is any BinaryInteger.Type:
            leaf = (value as? any BinaryInteger).map { JSON(integer: $0) }
        case is Date.Type: leaf = (value as? Date).map { .string($0.formatted(.iso8601)) }
        case is URL.Type: leaf = (value as? URL).map { .string($0.absoluteString) }
        case is Data.Type: leaf = (value as? Data).map { .string($0.base64EncodedString()) }
        case is Decimal.Type: leaf = (try? JSON(parsing: Data("\(value)".utf8))) ?? .double(.nan)
        case is any Rearranged.Type: leaf = try (value as? any Rearranged)?.json(in: self)
        default: try value.encode(to: self)
        }
    }

    func json(of value: some Encodable) throws -> JSON {
        let node = Node(codingPath: codingPath + [AnyKey("")])
        try node.encode(value)
        return node.json
    }
}

/// A collection whose own encoding would not do for a prompt.
private protocol Rearranged {
    func json(in node: Node) throws -> JSON
}

extension Dictionary: Rearranged where Key: Encodable, Value: Encodable {
    fileprivate func json(in node: Node) throws -> JSON {
        let members = try map { (try node.json(of: $0).promptText, try node.json(of: $1)) }
        return .object(Keyed(members.sorted { $0.0.utf8.lexicographicallyPrecedes($1.0.utf8) }))
    }
}

extension Set: Rearranged where Element: Encodable {
    fileprivate func json(in node: Node) throws -> JSON {
        let elements = try map { try node.json(of: $0) }
        return .array(
            elements.sorted { ($0.number ?? 0, $0.description) < ($1.number ?? 0, $1.description) })
    }
}

extension Keyed: Rearranged where Value: Encodable {
    fileprivate func json(in node: Node) throws -> JSON {
        .object(try mapValues { try node.json(of: $0) })
    }
}

private struct Members<Key: CodingKey>: KeyedEncodingContainerProtocol {
    let node: Node
    var codingPath: [any CodingKey] { node.codingPath }

    func encodeNil(forKey key: Key) { node.member(key).encodeNil() }
    func encode<Value: Encodable>(_ value: Value, forKey key: Key) throws {
        try node.member(key).encode(value)
    }
    func nestedContainer<Nested: CodingKey>(keyedBy type: Nested.Type, forKey key: Key)
        -> KeyedEncodingContainer<Nested>
    {
        node.member(key).container(keyedBy: type)
    }
    func nestedUnkeyedContainer(forKey key: Key) -> any UnkeyedEncodingContainer {
        node.member(key).unkeyedContainer()
    }
    func superEncoder() -> any Encoder { node.member(AnyKey("super")) }
    func superEncoder(forKey key: Key) -> any Encoder { node.member(key) }
}

private struct Elements: UnkeyedEncodingContainer {
    let node: Node
    var codingPath: [any CodingKey] { node.codingPath }
    var count: Int { node.elements?.count ?? 0 }

    func encodeNil() { node.nextElement().encodeNil() }
    func encode<Value: Encodable>(_ value: Value) throws { try node.nextElement().encode(value) }
    func nestedContainer<Nested: CodingKey>(keyedBy type: Nested.Type)
        -> KeyedEncodingContainer<Nested>
    {
        node.nextElement().container(keyedBy: type)
    }
    func nestedUnkeyedContainer() -> any UnkeyedEncodingContainer {
        node.nextElement().unkeyedContainer()
    }
    func superEncoder() -> any Encoder { node.nextElement() }
}

/// A key of any name.
struct AnyKey: CodingKey, ExpressibleByStringLiteral {
    let stringValue: String
    var intValue: Int? { nil }

    init(_ name: String) { stringValue = name }
    init(stringLiteral name: String) { stringValue = name }
    init(stringValue: String) { self.stringValue = stringValue }
    init?(intValue: Int) { nil }
}
