/// IEEE 754 half precision, as bit patterns. Swift's `Float16` does not exist on Intel Macs.
enum Half {
    /// The nearest half, with ties going to the even one.
    static func bits(of value: Float) -> UInt16 {
        let magnitude = value.bitPattern & 0x7FFF_FFFF
        let half: UInt32
        if magnitude >= 0x4780_0000 {  // 65,536 or more, or NaN
            half = magnitude > 0x7F80_0000 ? 0x7E00 : 0x7C00
        } else if magnitude < 0x3880_0000 {
            // Floats near 0.5 are spaced as subnormal halves are, so the addition does the rounding.
            half = (Float(bitPattern: magnitude) + 0.5).bitPattern &- 0x3F00_0000
        } else {
            let isOdd: UInt32 = (magnitude &>> 13) & 1
            half = (magnitude &- 0x3800_0000 &+ 0xFFF &+ isOdd) &>> 13
        }
        let sign: UInt32 = (value.bitPattern &>> 16) & 0x8000
        return UInt16(truncatingIfNeeded: sign | half)
    }

    static func value(of bits: UInt16) -> Float {
        let magnitude = UInt32(bits & 0x7FFF)
        let value: Float =
            if magnitude < 0x400 {
                Float(magnitude) * 0x1p-24
            } else if magnitude < 0x7C00 {
                Float(bitPattern: (magnitude &<< 13) &+ 0x3800_0000)
            } else {
                magnitude == 0x7C00 ? .infinity : .nan
            }
        return bits < 0x8000 ? value : -value
    }

    static func narrow(_ floats: UnsafeRawPointer, to halves: UnsafeMutableRawPointer, count: Int) {
        var index = 0
        while index < count {
            let float = floats.loadUnaligned(fromByteOffset: 4 &* index, as: Float.self)
            halves.storeBytes(of: bits(of: float), toByteOffset: 2 &* index, as: UInt16.self)
            index &+= 1
        }
    }

    static func widen(_ halves: UnsafeRawPointer, to floats: UnsafeMutableRawPointer, count: Int) {
        var index = 0
        while index < count {
            let half = halves.loadUnaligned(fromByteOffset: 2 &* index, as: UInt16.self)
            floats.storeBytes(of: value(of: half), toByteOffset: 4 &* index, as: Float.self)
            index &+= 1
        }
    }
}
