extension Watch {
    /// What ``updates(askingEveryLook:)`` reports. Times are those that the frames were pushed with.
    public enum Update: Sendable, Equatable {
        /// The model answered about the newest window, for the rules that had to be asked. Any
        /// starts and ends that it brings follow.
        case look(Look)
        /// A rule started.
        case start(rule: String, time: Double, probability: Double)
        /// A rule ended. If that is because the rule it waits for did, `cause` names that rule,
        /// and the probability is that rule's.
        case end(rule: String, time: Double, probability: Double, cause: String?)
        /// Frames have stopped coming. That ends no rule, since nothing was seen to end.
        case offline
        /// Frames are coming again.
        case online
        /// The model failed. The watch keeps trying, and no rule changes meanwhile.
        case blind(reason: String)
        /// The model answers again.
        case sighted
    }

    // Apps switch over all these cases, so a new one belongs in `Update`.
    /// What iterating over the watch itself reports. Times are those that the frames were pushed with.
    public enum Event: Sendable, Equatable {
        /// The model answered about one window. Any starts and ends that it brings follow.
        case look(Look)
        /// A rule started.
        case start(rule: String, time: Double, probability: Double)
        /// A rule ended.
        case end(rule: String, time: Double, probability: Double)
        /// Frames have stopped coming. That ends no rule, since nothing was seen to end.
        case offline
        /// Frames are coming again.
        case online
    }

    /// The model's answers about one window.
    public struct Look: Sendable, Equatable {
        /// The time of the window's newest frame.
        public let time: Double
        /// The window's frames, cropped and resized as the model saw them for the first rule asked.
        public let frames: [RGBImage]
        /// The same for each rule, since it may have a crop of its own.
        public let framesByRule: Keyed<[RGBImage]>
        /// The answer to the question of each rule that was asked.
        public let answers: Keyed<Answer>
        /// The probability that each of those rules follows.
        public let probabilities: Keyed<Double>
        /// How many looks were passed over since the last one.
        public let skipped: Int

        public init(
            time: Double, framesByRule: Keyed<[RGBImage]> = [:], answers: Keyed<Answer>,
            probabilities: Keyed<Double>, skipped: Int = 0
        ) {
            (frames, self.framesByRule) = (framesByRule.first?.value ?? [], framesByRule)
            (self.time, self.skipped) = (time, skipped)
            (self.answers, self.probabilities) = (answers, probabilities)
        }
    }

    /// What became of the looks that were due.
    public struct Tally: Sendable, Equatable, CustomStringConvertible {
        /// Looks about which some rule was asked.
        public internal(set) var made = 0
        /// Looks skipped because they could change no rule.
        public internal(set) var lazy = 0
        /// Looks skipped because nothing moved.
        public internal(set) var still = 0
        /// Looks skipped because of the rules' `when` and `every`.
        public internal(set) var resting = 0
        /// Looks passed over for newer frames, by a slow model, a slow reader or `slowdown`.
        public internal(set) var overtaken = 0
        /// Looks dropped by a pause, an outage, an error or a cancelled reader.
        public internal(set) var lost = 0
        /// The questions that the looks made have asked.
        public internal(set) var questions = 0

        /// All the looks, made or not.
        public var due: Int { made + lazy + still + resting + overtaken + lost }

        public var description: String {
            let excuses = [
                (lazy, "that could change no rule"), (still, "while nothing moved"),
                (resting, "with no rule due"), (overtaken, "overtaken by newer frames"),
                (lost, "lost to an outage or error"),
            ]
            let skipped = excuses.filter { $0.0 > 0 }.map { "\($0) \($1)" }.joined(separator: ", ")
            return "looks due: \(due); made: \(made); questions asked: \(questions); "
                + "looks skipped: \(skipped.isEmpty ? "none" : skipped)"
        }
    }
}

extension Watch.Event {
    init?(_ update: Watch.Update) {
        switch update {
        case .look(let look): self = .look(look)
        case .start(let rule, let time, let probability):
            self = .start(rule: rule, time: time, probability: probability)
        case .end(let rule, let time, let probability, _):
            self = .end(rule: rule, time: time, probability: probability)
        case .offline: self = .offline
        case .online: self = .online
        case .blind, .sighted: return nil
        }
    }
}
