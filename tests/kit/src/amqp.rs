//! Encoded AMQP values, for events that no SDK would send.

/// What `fill` writes.
pub fn encoded(fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    fill(&mut out);
    out
}

/// A string.
pub fn string(text: &str) -> Vec<u8> {
    encoded(|out| hubcap_amqp::write::string(out, text))
}
