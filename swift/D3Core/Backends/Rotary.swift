import Foundation

/// The `cos` and `sin` inputs of a graph. Each row holds its angles twice over.
struct Rotary {
    private let width: Int
    private var cosines: [Float]
    private var sines: [Float]

    /// Rows that are never set have angles of zero.
    init(rows: Int, width: Int) {
        self.width = width
        cosines = [Float](repeating: 1, count: rows * width)
        sines = [Float](repeating: 0, count: rows * width)
    }

    static func frequencies(theta: Double, count: Int) -> [Float] {
        (0..<count).map { Float(pow(theta, -Double($0) / Double(count))) }
    }

    /// Sets a row from its `width / 2` angles. They are float32, as they were in training.
    mutating func set(row: Int, _ angle: (Int) -> Float) {
        let half = width / 2
        for index in 0..<half {
            let (place, angle) = (row * width + index, angle(index))
            (cosines[place], sines[place]) = (cos(angle), sin(angle))
            (cosines[place + half], sines[place + half]) = (cosines[place], sines[place])
        }
    }

    func inputs(_ precision: Tensor.Precision) -> [String: Tensor] {
        ["cos": cosines, "sin": sines].mapValues { values in
            var tensor = Tensor([values.count / width, width], precision)
            tensor.write(values, at: 0)
            return tensor
        }
    }
}
