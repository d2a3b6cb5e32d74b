/// Small inputs with the outputs that the converter computed for them without the graphs. They
/// find a damaged, mismatched or miscompiled graph before it gives an answer.
struct Reference: Sendable {
    struct Expectation {
        let output: [Double]
        let tolerance: Double

        init(_ field: Field) throws {
            output = try field["output"].list { try $0.number() }
            tolerance = try field["tolerance"].positive()
        }

        /// Each of the `rows` is held to the tolerance alone, so that the others cannot hide one
        /// that is wrong. The recorded rows repeat.
        func check(_ result: some Collection<Float>, from graph: Graph, rows: Int = 1) throws {
            let (result, width) = (Array(result), result.count / rows)
            let fits = rows == 1 ? output.count == width : output.count % width == 0
            let errors = (0..<rows).map { row in
                let wanted = output[(row * width % output.count)...].prefix(width)
                let gap = zip(result[(row * width)...], wanted).reduce(0) {
                    $0 + square(Double($1.0) - $1.1)
                }
                return (gap / wanted.reduce(0) { $0 + square($1) }).squareRoot()
            }
            guard let error = errors.first(where: { !fits || !($0 <= tolerance) }) else { return }
            throw D3Error(
                .graph,
                "\(graph) does not reproduce the bundle's reference (error \(Float(error)), "
                    + "allowed \(tolerance)); try other compute units, or convert the model again")
        }

        private func square(_ value: Double) -> Double { value * value }
    }

    /// The text graph's prompt, or the look graph's prefix.
    let ids: [Int]
    /// The look graph's.
    let suffixes: [[Int]]
    let text: Expectation
    let grid: Grid
    /// Repeated to fill the grid's patches.
    let patchValues: [Float]
    let vision: Expectation

    /// `tokens` and `patches` are what the smallest buckets hold, and `id` reads a token's.
    init(
        _ field: Field, look: BundleConfig.Look?, tokens: Int, patches: Int,
        id: (Field) throws -> Int
    ) throws {
        func list(_ field: Field, atMost most: Int) throws -> [Int] {
            let ids = try field.list(id)
            guard ids.count <= most else { throw field.mustBe("at most \(most) ids") }
            return ids
        }
        let (prompts, gridField) = (field[look == nil ? "text" : "look"], field["vision"]["grid"])
        if let look {
            ids = try list(prompts["prefix_ids"], atMost: look.prefixTokens)
            suffixes = try prompts["suffix_ids"].list { try list($0, atMost: look.suffixTokens) }
            guard suffixes.count <= look.questions else {
                throw prompts["suffix_ids"].mustBe("at most \(look.questions) lists")
            }
        } else {
            (ids, suffixes) = (try list(prompts["token_ids"], atMost: tokens), [])
        }
        let sides = try gridField.list { try $0.integer(in: 1...patches) }
        guard sides.count == 2, 4 * sides[0] * sides[1] <= patches else {
            throw gridField.mustBe("rows and columns that fit the smallest bucket")
        }
        grid = Grid(rows: sides[0], columns: sides[1])
        patchValues = try field["vision"]["values"].list { Float(try $0.number()) }
        text = try Expectation(prompts)
        vision = try Expectation(field["vision"])
    }
}
