/// The look graph's inputs: one prefix, padded on the left, and a suffix for each question.
struct LookInputs {
    let look: BundleConfig.Look

    private let prefix: Prefix
    private let embeddings: Embeddings
    private let config: BundleConfig
    private let padding: Int
    private let shared: Tensor
    /// The end of a prefix that is too long, which goes in the room that short questions leave.
    private let overflow: [Float]

    /// `features` has the vision tokens of each of the prefix's media runs.
    init(
        _ prefix: Prefix, features: [[Float]], look: BundleConfig.Look, embeddings: Embeddings,
        config: BundleConfig
    ) {
        (self.prefix, self.look, self.embeddings, self.config) = (prefix, look, embeddings, config)
        padding = max(0, look.prefixTokens - prefix.ids.count)
        let (width, precision) = (config.hiddenSize, config.precision)
        var rows = Tensor([padding + prefix.ids.count, width], precision)
        embeddings.write(prefix, features: features, to: &rows, row: padding)
        (shared, overflow) = rows.split(atRow: look.prefixTokens)
    }

    /// The suffixes are repeated to fill the graph, so no row of its masks is empty.
    func inputs(suffixes: [[Int]]) -> [String: Tensor] {
        let (width, precision) = (config.hiddenSize, config.precision)
        let moved = overflow.count / width
        var own = Tensor([look.questions, look.suffixTokens, width], precision)
        var valid = Tensor([look.questions, look.tokens], precision)
        var last = Tensor([look.questions, look.suffixTokens], precision)
        for row in 0..<look.questions {
            let (suffix, start) = (suffixes[row % suffixes.count], row * look.suffixTokens)
            own.write(overflow, at: start * width)
            embeddings.write(suffix, to: &own, row: start + moved)
            let ones = [Float](repeating: 1, count: prefix.ids.count + suffix.count)
            valid.write(ones, at: row * look.tokens + padding)
            last.write([1], at: start + moved + suffix.count - 1)
        }
        let longest = prefix.ids.count + suffixes.reduce(0) { max($0, $1.count) }
        let rotary = Rotary(
            config.rope, positions: prefix.positions(upTo: longest), from: padding,
            rows: look.tokens)
        return rotary.inputs(precision).merging(
            ["prefix": shared, "suffixes": own, "key_valid": valid, "last_onehot": last]
        ) { $1 }
    }
}
