//! Sixty-four bytes of text as one bit per byte, the first byte lowest.

use wide::u8x16;

/// The bytes in a block.
pub const WIDTH: usize = 64;

/// A block of text. One that the text's end cuts short has no bits past that end.
#[derive(Clone, Copy)]
pub struct Block {
    lanes: [u8x16; 4],
    /// How many of the loaded bytes belong to the block before.
    overlap: u32,
}

impl Block {
    /// The block at `start` of text that is at least one block long.
    #[inline(always)]
    pub fn at(text: &[u8], start: usize) -> Option<Self> {
        let from = start.min(text.len().checked_sub(WIDTH)?);
        let bytes: [u8; WIDTH] = *text.get(from..)?.first_chunk()?;
        Some(Self { lanes: bytemuck::cast(bytes), overlap: (start - from) as u32 })
    }

    /// The bytes that exist.
    #[inline(always)]
    pub fn all(self) -> u64 {
        u64::MAX >> self.overlap
    }

    #[inline(always)]
    fn marks(self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        let [a, b, c, d] = self.lanes;
        let bits = |lane| u64::from(test(lane).to_bitmask());
        (bits(a) | bits(b) << 16 | bits(c) << 32 | bits(d) << 48) >> self.overlap
    }

    #[inline(always)]
    pub fn equal(self, byte: u8) -> u64 {
        self.marks(|lane| is(lane, byte))
    }

    #[inline(always)]
    pub fn digits(self) -> u64 {
        self.marks(|lane| at_most(lane ^ u8x16::splat(b'0'), 9))
    }

    /// Square and curly, opening and closing.
    #[inline(always)]
    pub fn brackets(self) -> u64 {
        self.marks(|lane| is(lane | u8x16::splat(0x20), b'{') | is(lane | u8x16::splat(0x20), b'}'))
    }

    #[inline(always)]
    pub fn controls(self) -> u64 {
        self.marks(|lane| at_most(lane, 0x1f))
    }

    /// Spaces and control characters.
    #[inline(always)]
    pub fn blanks(self) -> u64 {
        self.marks(|lane| at_most(lane, b' '))
    }

    /// Whether it might hold a backslash or a control character.
    #[inline(always)]
    pub fn is_unusual(self) -> bool {
        let [a, b, c, d] = self.lanes;
        let backslashes = is(a, b'\\') | is(b, b'\\') | is(c, b'\\') | is(d, b'\\');
        (backslashes | at_most(a.min(b).min(c.min(d)), 0x1f)).to_bitmask() != 0
    }

    /// Not zero if it might hold a byte that is not ASCII.
    #[inline(always)]
    pub fn high_bits(self) -> u32 {
        let [a, b, c, d] = self.lanes;
        (a | b | c | d).to_bitmask()
    }
}

#[inline(always)]
fn is(lane: u8x16, byte: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn at_most(lane: u8x16, byte: u8) -> u8x16 {
    lane.min(u8x16::splat(byte)).simd_eq(lane)
}

/// The first of `marks` alone.
#[inline(always)]
pub fn lowest(marks: u64) -> u64 {
    marks & marks.wrapping_neg()
}

/// Each bit from an odd-numbered quote up to, and not including, the next quote.
#[inline(always)]
pub fn between(mut quotes: u64) -> u64 {
    for distance in [1, 2, 4, 8, 16, 32] {
        quotes ^= quotes << distance;
    }
    quotes
}

/// Moves marks forward through a text, holding the one that leaves a block until the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Carry(pub u64);

impl Carry {
    /// The byte after each mark.
    #[inline(always)]
    pub fn next_byte(&mut self, marks: u64) -> u64 {
        marks << 1 | std::mem::replace(&mut self.0, marks >> 63)
    }

    /// The first of `stops` after each mark. Subtracting a bit borrows from the nearest one above it.
    #[inline(always)]
    pub fn next_of(&mut self, stops: u64, marks: u64) -> u64 {
        let (remaining, borrowed) = stops.overflowing_sub(self.next_byte(marks));
        self.0 |= u64::from(borrowed);
        stops & !remaining
    }
}
