import Foundation

/// The model's answer to one question.
public struct Answer: Sendable, Equatable {
    public let kind: Question.Kind
    /// Each option's probability, in the question's order. A noul's keys are "false" and "true",
    /// and a score's are "0", "1" and so on.
    public let probabilities: Keyed<Double>
    /// A score's levels, lowest first.
    public let legend: [String]?

    /// The probability of yes, if the question was a noul.
    public var noul: Double? { kind == .noul ? probabilities["true"] : nil }

    /// The most probable option, if the question was a choice. The first wins a tie.
    public var choice: String? {
        kind == .choice ? probabilities.max { $0.value < $1.value }?.key : nil
    }

    /// The expected level, counted from 0, if the question was a score.
    public var score: Double? {
        guard kind == .score else { return nil }
        return probabilities.values.enumerated().reduce(0) { $0 + Double($1.offset) * $1.element }
    }

    /// From 0, when all options are as likely, to 1, when one is certain.
    public var confidence: Double {
        guard probabilities.count > 1 else { return 1 }
        let entropy = probabilities.values.filter { $0 > 0 }.reduce(0) { $0 - $1 * log($1) }
        return min(1, max(0, 1 - entropy / log(Double(probabilities.count))))
    }

    /// The answer as the Python package and the HTTP server give it.
    public var json: JSON {
        var members: Keyed<JSON> = ["type": .string(kind.rawValue)]
        members["noul"] = noul.map(JSON.double)
        members["choice"] = choice.map(JSON.string)
        members["score"] = score.map(JSON.double)
        if kind != .noul {
            members["probabilities"] = .object(probabilities.mapValues(JSON.double))
            members["confidence"] = .double(confidence)
        }
        if let legend {
            members["legend"] = .object(Keyed(zip(probabilities.keys, legend.map(JSON.string))))
        }
        return .object(members)
    }
}

extension Answer {
    /// A noul's answer, from the probability of yes.
    public init(noul yes: Double) {
        self.init(kind: .noul, probabilities: ["false": 1 - yes, "true": yes], legend: nil)
    }

    /// A choice's answer, from each option's probability.
    public init(choice options: Keyed<Double>) {
        self.init(kind: .choice, probabilities: options, legend: nil)
    }

    /// A score's answer, from each level's probability, lowest first.
    public init(score levels: Keyed<Double>) {
        let numbered = Keyed(levels.values.enumerated().map { (String($0), $1) })
        self.init(kind: .score, probabilities: numbered, legend: levels.keys)
    }

    /// With all of the question's options, in its order. An app's own answer may have neither.
    func fitted(to question: CheckedQuestion) throws -> Answer {
        let given = Keyed(zip(legend ?? probabilities.keys, probabilities.values))
        let names = question.legend ?? question.options.keys
        let known = Keyed(names.map { ($0, true) })
        try require(
            kind == question.kind && given.allSatisfy { known[$0.key] != nil && $0.value >= 0 }
                && abs(given.values.reduce(0, +) - 1) <= 0.001,
            "the answer must be a \(question.kind) whose probabilities of "
                + "\(names.map(\.quoted).joined(separator: ", ")) add up to 1, not \(given)")
        let values = names.map { given[$0] ?? 0 }
        return Answer(
            kind: kind, probabilities: Keyed(zip(question.options.keys, values)),
            legend: question.legend)
    }
}

/// The answers to one request.
public struct Response: Sendable, Equatable {
    /// The name of the model that answered.
    public let model: String
    /// The answers by question id, in the order asked.
    public let answers: Keyed<Answer>
    /// The tokens of all the prompts together.
    public let inputTokens: Int

    public init(model: String, answers: Keyed<Answer>, inputTokens: Int = 0) {
        (self.model, self.answers, self.inputTokens) = (model, answers, inputTokens)
    }

    /// The answer to the question with this id.
    public subscript(id: String) -> Answer? { answers[id] }

    /// The response as the Python package and the HTTP server give it.
    public var json: JSON {
        [
            "model": .string(model),
            "answers": .object(answers.mapValues(\.json)),
            "usage": ["input_tokens": .integer(inputTokens), "output_tokens": 0],
        ]
    }
}
