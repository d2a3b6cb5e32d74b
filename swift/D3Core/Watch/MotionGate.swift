/// Says whether each frame shows movement inside a crop and outside some masks, as opposed to what
/// a view does by itself: foliage, noise and drifting light.
///
/// All that it learns is whole numbers, so that it decides exactly as Python's gate does.
struct MotionGate: Sendable {
    private let crop: Box
    private let masks: [Box]
    private(set) var learnt: (grid: PatchGrid, background: Background)?

    init(crop: Box, masks: [Box]) {
        (self.crop, self.masks) = (crop, masks)
    }

    /// Judges the next whole frame, and learns from it. It is true while the gate warms up.
    mutating func moved(in frame: RGBImage, at time: Double) -> Bool {
        guard let grid = learnt?.grid, var background = learnt?.background,
            grid.size == frame.size, time >= background.lastLesson
        else {
            let grid = PatchGrid(size: frame.size, crop: crop, masks: masks)
            learnt = (grid, Background(grid.patches(of: frame), columns: grid.columns, at: time))
            return true
        }
        defer { learnt = (grid, background) }
        return background.judge(grid.patches(of: frame), at: time)
    }

    /// The gates' last frame: red where it moved, blue where restless, dark where none watches.
    static func view(of frame: RGBImage, by gates: [MotionGate]) -> RGBImage {
        var shown = frame.rgb.map { $0 / 4 }
        for gate in gates { gate.draw(frame, over: &shown) }
        return RGBImage(size: frame.size, rgb: shown)
    }

    private func draw(_ frame: RGBImage, over shown: inout [UInt8]) {
        guard let (grid, background) = learnt else { return }
        let (red, blue): ([Float], [Float]) = ([255, 0, 0], [0, 80, 255])
        let tints = zip(background.moved, background.shareOfCeiling).map { moved, restless in
            moved ? (red, Float(0.7)) : (blue, 0.7 * restless)
        }
        let (columns, rows) = crop.pixels(in: frame.size)
        let (across, down) = grid.nearestPatches(columns: columns, rows: rows)
        let masked = masks.map { $0.pixels(in: frame.size) }
        for (y, row) in zip(rows, down) {
            let hidden = masked.filter { $0.rows.contains(y) }.map(\.columns)
            for (x, column) in zip(columns, across) where !hidden.contains(where: { $0 ~= x }) {
                let (colour, opacity) = tints[row * grid.columns + column]
                for channel in 0..<3 {
                    let index = (y * frame.width + x) * 3 + channel
                    let level = Float(frame.rgb[index])
                    shown[index] = UInt8(level + opacity * (colour[channel] - level))
                }
            }
        }
    }
}

/// The pixels that a gate reads. A patch is 2 x 2 cells, so each small thing fills most of one.
struct PatchGrid: Sendable {
    /// About this many at any size: 4 pixels a side in 320 x 240.
    private static let cells = 4_800
    /// Rows, and columns, of pixels that are read in each cell.
    private static let taps = 4

    let size: PixelSize
    /// The columns and the rows of pixels that are read, cell by cell.
    private let xs: [[Int]], ys: [[Int]]
    private let isMasked: [Bool]

    /// How many patches a row has.
    var columns: Int { xs.count - 1 }

    init(size: PixelSize, crop: Box, masks: [Box]) {
        let (columns, rows) = crop.pixels(in: size)
        let side = max(Self.taps, Int(Double(rows.count * columns.count / Self.cells).squareRoot()))
        let (xs, ys) = (Self.spaced(over: columns, side: side), Self.spaced(over: rows, side: side))
        let masked = masks.map { $0.pixels(in: size) }
        isMasked = ys.flatMap { y in
            let hidden = masked.filter { y.contains(where: $0.rows.contains) }.map(\.columns)
            return xs.map { x in hidden.contains { x.contains(where: $0.contains) } }
        }
        (self.size, self.xs, self.ys) = (size, xs, ys)
    }

    /// Every patch's mean brightness, then every red less green, then every blue less green.
    func patches(of frame: RGBImage) -> [Int32] {
        let cells = sums(of: frame.rgb, at: xs.flatMap { $0.map { 3 * $0 } })
        let count = (ys.count - 1) * columns
        let scale = Background.level / Int32(4 * Self.taps * Self.taps)
        return [Int32](filling: 3 * count) { patches in
            for patch in 0..<count {
                let above = 3 * (patch + patch / columns)
                let below = above + 3 * xs.count
                func mean(_ channel: Int) -> Int32 {
                    let top = cells[above + channel] + cells[above + 3 + channel]
                    return scale * (top + cells[below + channel] + cells[below + 3 + channel])
                }
                let (red, green, blue) = (mean(0), mean(1), mean(2))
                patches[patch] = (red + green + blue) / 3
                patches[count + patch] = red - green
                patches[2 * count + patch] = blue - green
            }
        }
    }

    /// The column of the patch nearest to each of these columns of pixels, and the same for rows.
    func nearestPatches(columns: Range<Int>, rows: Range<Int>) -> (across: [Int], down: [Int]) {
        func nearest(_ pixels: Range<Int>, _ cells: [[Int]]) -> [Int] {
            pixels.map { pixel in cells.dropFirst().dropLast().count { $0[1] < pixel } }
        }
        return (nearest(columns, xs), nearest(rows, ys))
    }

    /// Each cell's red, green and blue, summed over its taps. A masked cell is black.
    private func sums(of rgb: UnsafePointer<UInt8>, at offsets: UnsafePointer<Int>) -> [Int32] {
        [Int32](filling: 3 * isMasked.count) { sums in
            sums.initialize(repeating: 0, count: 3 * isMasked.count)
            let (taps, count) = (Self.taps, Self.taps * xs.count)
            for (row, lines) in ys.enumerated() {
                for y in lines {
                    let (line, cells) = (rgb + 3 * y * size.width, sums + 3 * row * xs.count)
                    var tap = 0
                    while tap < count {
                        let (pixel, cell) = (line + offsets[tap], cells + 3 &* (tap / taps))
                        cell[0] &+= Int32(pixel[0])
                        cell[1] &+= Int32(pixel[1])
                        cell[2] &+= Int32(pixel[2])
                        tap &+= 1
                    }
                }
            }
            for cell in isMasked.indices where isMasked[cell] {
                (sums + 3 * cell).update(repeating: 0, count: 3)
            }
        }
    }

    private static func spaced(over span: Range<Int>, side: Int) -> [[Int]] {
        let count = taps * max(2, span.count / side)
        return stride(from: 0, to: count, by: taps).map { first in
            (first..<first + taps).map { span.lowerBound + (2 * $0 + 1) * span.count / (2 * count) }
        }
    }
}
