//! Maps a partition key to a partition.

const POSITIONS: usize = 32_767;

/// The partition, out of `partitions`, that the emulator stores an event with this key in.
///
/// This is the rule that third parties have observed of Azure. Microsoft does not document it.
pub fn partition_for_key(key: &str, partitions: usize) -> usize {
    let partitions = partitions.clamp(1, POSITIONS);
    let position = position(key);
    // Partitions own consecutive ranges, and the first few own one position more.
    let (width, wider) = (POSITIONS / partitions, POSITIONS % partitions);
    match position.checked_sub(wider * (width + 1)) {
        Some(beyond) => wider + beyond / width,
        None => position / (width + 1),
    }
}

fn position(key: &str) -> usize {
    let ascii = |unit| u8::try_from(unit).ok().filter(u8::is_ascii).unwrap_or(b'?').to_ascii_uppercase();
    let (c, b) = lookup3(&key.encode_utf16().map(ascii).collect::<Vec<_>>());
    (c ^ b) as usize % POSITIONS
}

/// Bob Jenkins's `hashlittle2` with both seeds zero.
fn lookup3(bytes: &[u8]) -> (u32, u32) {
    let start = 0xdead_beef_u32.wrapping_add(bytes.len() as u32);
    let (mut a, mut b, mut c) = (start, start, start);
    let mut blocks = bytes.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        for (state, word) in [&mut a, &mut b, &mut c].into_iter().zip(block.chunks(4)) {
            *state = state.wrapping_add(word.iter().rfold(0, |sum, byte| sum << 8 | u32::from(*byte)));
        }
        if blocks.peek().is_some() {
            for bits in [4, 6, 8, 16, 19, 4] {
                (a, b, c) = (b, c.wrapping_add(b), a.wrapping_sub(c) ^ c.rotate_left(bits));
            }
        } else {
            for bits in [14, 11, 25, 16, 4, 14, 24] {
                (a, b, c) = (b, (c ^ b).wrapping_sub(b.rotate_left(bits)), a);
            }
            // Seven rounds leave the words one place round from where they began.
            return (b, a);
        }
    }
    (c, b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_land_where_the_service_rule_puts_them() {
        for (key, expected) in [
            ("a", (18463, 2, 18)),
            ("7", (30195, 3, 29)),
            ("device-1", (8119, 0, 7)),
            ("sensor/1234", (14742, 1, 14)),
            ("abcdefghijkl", (11630, 1, 11)),
            ("abcdefghijklm", (28922, 3, 28)),
            ("00000000-0000-0101-9A83-DEADDEADBEEF", (16018, 1, 15)),
            ("日本語", (22139, 2, 21)),
        ] {
            assert_eq!(
                (position(key), partition_for_key(key, 4), partition_for_key(key, 32)),
                expected,
                "{key}"
            );
        }
    }

    #[test]
    fn the_hash_matches_its_authors_vectors() {
        assert_eq!(lookup3(b""), (0xdead_beef, 0xdead_beef));
        assert_eq!(lookup3(b"Four score and seven years ago"), (0x1777_0551, 0xce72_26e6));
    }
}
