/// Decides which rules to ask about which windows. It is told the time and the answers.
///
/// A rule changes only after `hold` looks in a row cross its threshold. So its looks are kept
/// unasked until there are enough of them to change it, and then asked newest first: one that does
/// not cross makes all the older ones moot. The changes are exactly those of asking at every look.
struct Schedule<Window: Sendable>: Sendable {
    /// Gives the probabilities of some rules in one window.
    typealias Ask = (Window, _ rules: [String]) async throws -> Keyed<Double>

    struct Transition: Equatable {
        let rule: String
        let change: Trigger.Change
        let time: Double
        let probability: Double
        /// The rule whose end brought this one's, if the model was not what ended it.
        var cause: String?
    }

    /// Whether to ask at every look.
    var isEager = false
    private(set) var tally = Watch.Tally()
    /// Each comes after the one that it waits for.
    private var tracks: [Track]
    /// Looks since every rule was last settled.
    private var beat = 0

    /// `mostKept` bounds each rule's unasked looks, whose frames take memory.
    init(_ rules: Keyed<CheckedRule>, mostKept: Int = 64) throws {
        let ordered = try rules.parentsFirst()
        let places = Keyed(zip(ordered.keys, ordered.indices))
        tracks = ordered.map { name, rule in
            Track(
                name: name, parent: rule.when.flatMap { places[$0] }, every: rule.every,
                room: min(rule.trigger.hold, mostKept), trigger: rule.trigger)
        }
    }

    /// The rules that can be expected to be asked regularly: when each last was, and how many looks
    /// apart.
    var regulars: [(rule: String, asked: Double, looks: Int)] {
        tracks.compactMap { track in
            guard let asked = track.settled, isDue(track, at: track.last),
                isEager || !track.isCooling
            else { return nil }
            return (track.name, asked, isEager ? 1 : track.room)
        }
    }

    /// Takes the next window. `changed` says whether a rule's part of the scene is not still.
    mutating func advance(to window: Window, at time: Double, changed: (String) -> Bool, ask: Ask)
        async throws -> [Transition]
    {
        for index in tracks.indices where changed(tracks[index].name) {
            tracks[index].isStale = true
        }
        let due = tracks.indices.filter { isDue(tracks[$0], at: time) }
        let look = Look(number: tally.due, time: time, window: window)
        tally.lazy += 1
        do {
            // The same answer again matters only to a rule that is counting towards a change.
            _ = try await settle(due.filter { tracks[$0].isStill }, ask: ask)
            let looking = due.filter { !tracks[$0].isStill || tracks[$0].trigger.streak > 0 }
            if looking.isEmpty { recount(as: due.isEmpty ? \.resting : \.still) }
            let asked = give(look, to: looking)
            let changes = try await settle(asked, ask: ask)
            return endingDependents(of: changes)
        } catch {
            let newest = tracks.compactMap(\.kept.last).first { $0.number == look.number }
            if newest?.isMade != true { recount(as: \.lost) }
            interrupt()  // A failed look is evidence of nothing.
            throw error
        }
    }

    /// Notes a break in the frames. Active rules stay so: nothing was seen to end.
    mutating func interrupt() {
        for index in tracks.indices { tracks[index].interrupt() }
    }

    private func isDue(_ track: Track, at time: Double) -> Bool {
        time - track.last + timeTolerance >= track.every ?? -.infinity
            && track.parent.map { tracks[$0].trigger.isActive } ?? true
    }

    /// A look counts as lazy until something else becomes of it.
    private mutating func recount(as fate: WritableKeyPath<Watch.Tally, Int>) {
        tally.lazy -= 1
        tally[keyPath: fate] += 1
    }

    /// Gives the look to these rules, and says which of them to ask now.
    private mutating func give(_ look: Look, to looking: [Int]) -> [Int] {
        if tracks.allSatisfy(\.kept.isEmpty) { beat = 0 }
        if !looking.isEmpty { beat += 1 }
        var asked: [Int] = []
        for index in looking {
            let track = tracks[index]
            let isCooling = track.trigger.isCooling(at: look.time)
            let isWanted = isEager && (track.isStale || !isCooling)
            // A change puts a rule out of step with the others. One early question brings it back.
            let isInStep = beat % track.trigger.hold == 0 && track.every == nil && !isCooling
            tracks[index].keep(look)
            if isWanted || isInStep || tracks[index].mustSettle { asked.append(index) }
        }
        return asked
    }

    /// Asks what these rules need to know of their kept looks. Gives the changes by rule's place.
    private mutating func settle(_ asked: [Int], ask: Ask) async throws -> [Int: Transition] {
        while let look = asked.compactMap({ tracks[$0].unanswered }).max(by: { $0.time < $1.time })
        {
            let sharing = asked.filter { tracks[$0].unanswered?.number == look.number }
            let probabilities = try await ask(look.window, sharing.map { tracks[$0].name })
            tally.questions += sharing.count
            if !look.isMade { recount(as: \.made) }
            for index in tracks.indices {
                tracks[index].note(look, probability: probabilities[tracks[index].name])
            }
        }
        var changes: [Int: Transition] = [:]
        for index in asked { changes[index] = tracks[index].settle() }
        return changes
    }

    /// A rule ends with the one that it waits for, since it is asked no more.
    private mutating func endingDependents(of changes: [Int: Transition]) -> [Transition] {
        var changes = changes
        for index in tracks.indices {
            guard let parent = tracks[index].parent.flatMap({ changes[$0] }), parent.change == .end
            else { continue }
            tracks[index].interrupt()
            tracks[index].last = -.infinity
            if changes[index]?.change == .start {
                tracks[index].trigger.end(at: nil)
                changes[index] = nil
            } else if tracks[index].trigger.isActive {
                tracks[index].trigger.end(at: parent.time)
                changes[index] = Transition(
                    rule: tracks[index].name, change: .end, time: parent.time,
                    probability: parent.probability, cause: parent.rule)
            }
        }
        return tracks.indices.compactMap { changes[$0] }
    }
}

extension Schedule {
    /// A look as one rule keeps it.
    private struct Look: Sendable {
        let number: Int
        let time: Double
        let window: Window
        var probability: Double?
        /// Whether any rule has been asked about it.
        var isMade = false
    }

    /// One rule: its trigger, and the looks that the trigger has not been told of.
    private struct Track: Sendable {
        let name: String
        let parent: Int?
        let every: Double?
        /// The most looks that it keeps.
        let room: Int
        var trigger: Trigger
        var kept: [Look] = []
        /// The time of its last look, and of the last that the trigger was told of.
        var last = -Double.infinity, settled: Double?
        /// Whether the scene has changed since its last look.
        var isStale = true

        var isCooling: Bool { trigger.isCooling(at: last) }
        /// A cooldown's looks cost nothing until its end, where the last of them may count.
        var isStill: Bool { !isStale && !isCooling }

        /// Whether its newest look could change it, or no more can be kept.
        var mustSettle: Bool {
            if kept.count == room, room < trigger.hold { return true }
            return trigger.streak + kept.count >= trigger.hold && !isCooling
        }

        /// The newest kept look whose answer is unknown and still matters.
        var unanswered: Look? {
            for look in kept.reversed() {
                guard let probability = look.probability else { return look }
                if !trigger.isCrossed(by: probability) { break }
            }
            return nil
        }

        mutating func keep(_ look: Look) {
            kept = kept.suffix(room - 1) + [look]
            (last, isStale) = (look.time, false)
        }

        mutating func note(_ made: Look, probability: Double?) {
            guard let index = kept.lastIndex(where: { $0.number == made.number }) else { return }
            kept[index].isMade = true
            if let probability { kept[index].probability = probability }
        }

        /// Tells the trigger of the kept looks. Only the newest can change it.
        mutating func settle() -> Transition? {
            var transition: Transition?
            for look in kept {
                guard let probability = look.probability else {
                    trigger.interrupt()  // A later look ends the streak anyway.
                    continue
                }
                transition = trigger.observe(probability, at: look.time).map {
                    Transition(rule: name, change: $0, time: look.time, probability: probability)
                }
            }
            (kept, settled) = ([], last)
            return transition
        }

        mutating func interrupt() {
            trigger.interrupt()
            (kept, settled, isStale) = ([], nil, true)
        }
    }
}
