/// A size in pixels.
package struct PixelSize: Hashable, Sendable, CustomStringConvertible {
    package let height: Int
    package let width: Int

    package init(height: Int, width: Int) {
        (self.height, self.width) = (height, width)
    }

    package var description: String { "\(width) x \(height)" }
}

/// The rows and columns of prompt tokens that an image or a pair of frames becomes.
struct Grid: Hashable {
    static let patchSide = 16
    /// Patches along each side of a token.
    static let merge = 2
    static let tokenSide = patchSide * merge
    static let tokenPixels = tokenSide * tokenSide

    let rows: Int
    let columns: Int

    var tokens: Int { rows * columns }
    var patches: Int { tokens * Self.merge * Self.merge }
    var size: PixelSize {
        PixelSize(height: rows * Self.tokenSide, width: columns * Self.tokenSide)
    }

    /// Visits the patches in the vision tower's order, in which a token's four are adjacent.
    func forEachPatch(_ body: (_ index: Int, _ row: Int, _ column: Int) -> Void) {
        for index in 0..<patches {
            let (token, corner) = index.quotientAndRemainder(dividingBy: Self.merge * Self.merge)
            let row = token / columns * Self.merge + corner / Self.merge
            body(index, row, token % columns * Self.merge + corner % Self.merge)
        }
    }
}

// The arithmetic keeps upstream's order of operations, since a last bit can move a side by 32.
extension Grid {
    private static let maxAspect = 200

    /// The grid to which an image is resized.
    init(image size: PixelSize, maxPixels: Int?) throws {
        try Self.checkShape(size)
        self.init(fitting: size, frames: 1, least: 65_536, budget: 1_638_400, cap: maxPixels)
    }

    /// The grid to which each of a video's `count` chosen frames is resized.
    init(frame size: PixelSize, count: Int, maxPixels: Int?) throws {
        try Self.checkShape(size)
        var size = size
        if min(size.height, size.width) < Self.tokenSide {
            let scale = Double(Self.tokenSide) / Double(min(size.height, size.width))
            size = PixelSize(
                height: Int(Double(size.height) * scale), width: Int(Double(size.width) * scale))
        }
        let frames = count + count % 2
        self.init(fitting: size, frames: frames, least: 4_096, budget: 200_704, cap: maxPixels)
    }

    private init(fitting size: PixelSize, frames: Int, least: Int, budget: Int, cap: Int?) {
        func grid(_ rule: FloatingPointRoundingRule, _ scale: (Double) -> Double) -> Grid {
            func count(_ side: Int) -> Int {
                Int((scale(Double(side)) / Double(Self.tokenSide)).rounded(rule))
            }
            return Grid(rows: count(size.height), columns: count(size.width))
        }
        let most = min(budget, cap ?? budget)
        let least = min(least, frames * most)
        let pixels = size.height * size.width
        var fitted = grid(.toNearestOrEven) { $0 }
        if frames * fitted.tokens * Self.tokenPixels < least {
            let growth = (Double(least) / Double(frames * pixels)).squareRoot()
            fitted = grid(.up) { $0 * growth }
        }
        if fitted.tokens > most / Self.tokenPixels {
            let excess = (Double(pixels) / Double(most)).squareRoot()
            fitted = grid(.down) { $0 / excess }
        }
        // A thin image's short side stops at one token. Upstream then overshoots; a cap may not.
        let longest = (cap ?? .max) / Self.tokenPixels
        rows = min(max(1, fitted.rows), longest)
        columns = min(max(1, fitted.columns), longest)
    }

    static func check(maxPixels: Int?) throws {
        guard let maxPixels, maxPixels < tokenPixels else { return }
        throw D3Error(
            .request, "maxPixels must be at least \(tokenPixels) (one token), not \(maxPixels)")
    }

    private static func checkShape(_ size: PixelSize) throws {
        try RGBImage.checkSize(width: size.width, height: size.height)
        guard max(size.height, size.width) <= maxAspect * min(size.height, size.width) else {
            throw D3Error(
                .media,
                "\(size) is thinner than the model's limit of \(maxAspect):1; crop or pad it"
            )
        }
    }
}
