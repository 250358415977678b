//! Copying and comparing the short slices that events are made of.
//!
//! In WebAssembly a copy of unknown length is a call to the host and a comparison is a loop over
//! single bytes. Either costs more than the few fixed-width moves here.

/// Appends `bytes`.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.len() > 32 {
        return out.extend_from_slice(bytes);
    }
    let start = out.len();
    out.extend_from_slice(&[0; 32]);
    out.truncate(start + bytes.len());
    let Some(room) = out.get_mut(start..) else { return };
    let _ = ends::<16>(room, bytes)
        || ends::<8>(room, bytes)
        || ends::<4>(room, bytes)
        || ends::<2>(room, bytes)
        || ends::<1>(room, bytes);
}

/// Makes room for `more` bytes. A large buffer grows by a quarter, since the sandbox's memory is limited.
#[inline(always)]
pub fn make_room(out: &mut Vec<u8>, more: usize) {
    if out.capacity() - out.len() < more {
        out.reserve_exact(more + (out.len() / 4).max(out.len().min(1 << 20)));
    }
}

/// Copies the first and the last `N` bytes, if there are that many.
#[inline(always)]
fn ends<const N: usize>(room: &mut [u8], bytes: &[u8]) -> bool {
    let (Some(first), Some(last)) = (bytes.first_chunk::<N>(), bytes.last_chunk::<N>()) else { return false };
    if let Some(slot) = room.first_chunk_mut() {
        *slot = *first;
    }
    if let Some(slot) = room.last_chunk_mut() {
        *slot = *last;
    }
    true
}

/// Whether the two hold the same bytes.
#[inline(always)]
pub fn same(left: &[u8], right: &[u8]) -> bool {
    if left.len() != right.len() {
        return false;
    }
    match left.len() {
        0 => true,
        1 => same_ends::<1>(left, right),
        2..4 => same_ends::<2>(left, right),
        4..8 => same_ends::<4>(left, right),
        8..=16 => same_ends::<8>(left, right),
        _ => {
            let mut words = left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0);
            words.all(|(left, right)| left == right) && same_ends::<8>(left, right)
        }
    }
}

#[inline(always)]
fn same_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
    left.first_chunk::<N>() == right.first_chunk::<N>() && left.last_chunk::<N>() == right.last_chunk::<N>()
}

/// The bytes from `start` on.
#[inline(always)]
pub fn since(bytes: &[u8], start: usize) -> &[u8] {
    bytes.get(start..).unwrap_or_default()
}
