import Foundation
import Testing

@testable import D3Core

struct JSONTests {
    private func parse(_ text: String) throws -> JSON { try JSON(parsing: Data(text.utf8)) }

    @Test func aLiteralReadsAsPythonWritesIt() {
        let value: JSON = [
            "z": [1, 1.0, 1e-5, 9.1e15, 1e16, -0.0], "a/é": nil, "": [true, "\"\n\u{1}"],
        ]
        #expect(
            value.description == #"{"z": [1, 1.0, 1e-05, 9100000000000000.0, 1e+16, -0.0], "#
                + #""a/é": null, "": [true, "\"\n\u0001"]}"#)
    }

    @Test func keysAreComparedByTheirBytes() throws {
        let value = try parse(#"{"\u00e9": 1, "e\u0301": 2}"#)
        #expect(value["\u{E9}"] == 1 && value["e\u{301}"] == 2)
    }

    @Test func parsingKeepsWhatFoundationLoses() throws {
        let text = "\u{FEFF}" + #" [1E2, -0, 12345678901234567890, "\ud83d\ude00\/"] "#
        #expect(try parse(text).description == #"[100.0, 0, 12345678901234567890, "😀/"]"#)
    }

    @Test(arguments: [
        "", " ", "{", "[1,]", #"{"a" 1}"#, "{1: 2}", "01", "1.", "-", "1e", "+1", ".5", "NaN",
        "1e999",
        "nul", "[] []", #""open"#, "\"\n\"", #""\x""#, #""\u12""#, #""\ud800""#, #""\ud800\u0041""#,
        #""\udc00""#, #""\"#,
    ])
    func whatIsNotStrictJSONIsRefused(text: String) async {
        await expectError(.request, "not valid JSON") { try parse(text) }
    }

    @Test func errorsSayWhatAndWhere() async {
        await expectError(.request, "expected '}' on line 2") { try parse("{\"a\": 1\n\"b\": 2}") }
        await expectError(.request, #""a" appears twice"#) { try parse(#"{"a": 1, "a": 2}"#) }
        await expectError(.request, "UTF-8") { try JSON(parsing: Data([0x22, 0xFF, 0x22])) }
        await expectError(.limit, "nested") { try parse(String(repeating: "[", count: 100_000)) }
    }

    @Test func keyedValuesKeepTheirOrder() {
        var values: Keyed<Int> = ["b": 1, "a": 2, "c": 3]
        values["a"] = 4
        values["b"] = nil
        values["b"] = 5
        #expect(values.description == #"["a": 4, "c": 3, "b": 5]"#)
    }

    @Test func typedQuestionsHaveTheWireFormat() throws {
        let questions: [Question] = [
            .noul("n", yes: "y"), .choice("c", options: ["b", "a"]),
            .choice("c", options: ["b": "first", "a": nil]), .score("s", levels: ["low", "high"]),
        ]
        #expect(
            questions.map(\.json.description) == [
                #"{"type": "noul", "instructions": "n", "criteria": {"true": "y"}}"#,
                #"{"type": "choice", "instructions": "c", "criteria": {"b": null, "a": null}}"#,
                #"{"type": "choice", "instructions": "c", "criteria": {"b": "first", "a": null}}"#,
                #"{"type": "score", "instructions": "s", "criteria": ["low", "high"]}"#,
            ])
    }
}
