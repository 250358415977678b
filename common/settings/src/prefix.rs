//! The `prefix` of an archive: the folders that a record's object goes in.

/// A slot's value is cut to this many bytes, so that no record can make a name too long.
pub const MAX_VALUE_BYTES: usize = 100;
/// What file systems allow a folder's name.
const MAX_SEGMENT_BYTES: usize = 255;
/// Leaves room for the location and the object's name within a blob's 1,024 characters.
const MAX_PREFIX_BYTES: usize = 600;

/// A part of a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<Text> {
    /// As it is written.
    Literal(Text),
    /// A slot that the connector fills, with its brackets.
    Slot(Text),
    /// `((__eventHub))`, which the host fills.
    EventHub,
    /// `((__partitionId))`, which the host fills.
    PartitionId,
    /// One of `Y`, `m`, `d`, `H` and `M`.
    Time(char),
}

/// Cuts `prefix` into pieces. The error says what is wrong with it.
pub fn parse(prefix: &str) -> Result<Vec<Piece<&str>>, String> {
    let (mut pieces, mut rest) = (Vec::new(), prefix.trim_matches('/'));
    while !rest.is_empty() {
        let (piece, length) = first_piece(rest)?;
        pieces.push(piece);
        rest = rest.get(length..).unwrap_or_default();
    }
    let longest: String = pieces.iter().map(longest).collect();
    let is_unusable = |name: &str| name.is_empty() || name.starts_with('.') || name.ends_with('.');
    if longest.contains(|character: char| character.is_control() || character == '\\') {
        Err("it has a backslash or a control character".into())
    } else if !longest.is_empty() && longest.split('/').any(is_unusable) {
        Err("a folder's name is empty, or begins or ends with a dot".into())
    } else if longest.len() > MAX_PREFIX_BYTES
        || longest.split('/').any(|name| name.len() > MAX_SEGMENT_BYTES)
    {
        Err(format!(
            "with {MAX_VALUE_BYTES} bytes for each slot, it passes {MAX_PREFIX_BYTES} bytes, or {MAX_SEGMENT_BYTES} for one folder"
        ))
    } else {
        Ok(pieces)
    }
}

/// The piece that `text` begins with, and its length.
fn first_piece(text: &str) -> Result<(Piece<&str>, usize), String> {
    if let Some(field) = text.strip_prefix('%') {
        let field = field.chars().next().filter(|field| "YmdHM".contains(*field));
        return Ok((Piece::Time(field.ok_or("`%` is not followed by Y, m, d, H or M")?), 2));
    }
    if let Some(inside) = text.strip_prefix("((") {
        let (name, _) = inside.split_once("))").ok_or("a slot has no `))`")?;
        let length = name.len() + "(())".len();
        let piece = match name.trim_matches(' ') {
            "__eventHub" => Piece::EventHub,
            "__partitionId" => Piece::PartitionId,
            name if is_slot_name(name) => Piece::Slot(text.get(..length).unwrap_or_default()),
            _ => return Err("a slot holds something other than a field's name".into()),
        };
        return Ok((piece, length));
    }
    let literal = text.split('%').next().and_then(|text| text.split("((").next()).unwrap_or_default();
    Ok((Piece::Literal(literal), literal.len()))
}

/// Whether `((name))` is a slot, and not text.
pub fn is_slot_name(name: &str) -> bool {
    name.chars().all(|character| character.is_alphanumeric() || "_-$@.".contains(character))
        && !name.starts_with(|first: char| first.is_numeric() || first == '-')
        && name.split('.').all(|step| !step.is_empty())
}

/// Stands for the longest text that `piece` can become.
fn longest(piece: &Piece<&str>) -> String {
    match piece {
        Piece::Literal(text) => (*text).to_owned(),
        Piece::Time(_) => "0000".into(),
        Piece::Slot(_) | Piece::EventHub | Piece::PartitionId => "x".repeat(MAX_VALUE_BYTES),
    }
}
