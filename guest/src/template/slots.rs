//! Finds `((name))` in a template.

use hubcap_settings::prefix::is_slot_name;

use super::Piece;

/// Cuts `source` into slots and the text between them. Brackets around anything but a name are text.
pub fn parse(source: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut literal = String::new();
    let mut rest = source;
    while let Some(character) = rest.chars().next() {
        if let Some((name, after)) = slot(rest) {
            pieces.extend((!literal.is_empty()).then(|| Piece::Literal(std::mem::take(&mut literal))));
            pieces.push(Piece::Name(name.into()));
            rest = after;
        } else {
            literal.push(character);
            rest = rest.get(character.len_utf8()..).unwrap_or_default();
        }
    }
    pieces.extend((!literal.is_empty()).then_some(Piece::Literal(literal)));
    pieces
}

/// The name in the slot that `text` begins with, and what follows the slot.
fn slot(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix("((")?.trim_start_matches(' ');
    let in_name = |character: char| character.is_alphanumeric() || "_-$@.".contains(character);
    let (name, after) = inner.split_at_checked(inner.find(|character| !in_name(character))?)?;
    Some((name, after.trim_start_matches(' ').strip_prefix("))")?)).filter(|_| is_slot_name(name))
}
