//! A range of a buffer that holds many values.

/// A range of a batch's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// How many bytes.
    pub len: u32,
}

impl Span {
    /// Stands for a part that the event does not have.
    pub const EMPTY: Self = Self { start: 0, len: 0 };

    /// From `start` up to `end`.
    #[inline]
    pub fn between(start: usize, end: usize) -> Self {
        Self { start: start as u32, len: end.saturating_sub(start) as u32 }
    }

    /// Appends `bytes` to `data` and says where they went.
    #[inline]
    pub fn append(data: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let start = data.len();
        data.extend_from_slice(bytes);
        Self::between(start, data.len())
    }

    /// The bytes, or `None` if the range leaves `data`.
    #[inline]
    pub fn get(self, data: &[u8]) -> Option<&[u8]> {
        data.get(self.start as usize..)?.get(..self.len as usize)
    }

    /// The bytes of a range that is known to be good.
    #[inline]
    pub fn of(self, data: &[u8]) -> &[u8] {
        self.get(data).unwrap_or_default()
    }

    /// Whether it covers no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}
