//! Shows an event that is not going to be sent.

use hubcap_amqp::message::{self, Correlation};
use hubcap_amqp::{Value, code, json};
use hubcap_host::client::OutgoingEvent;

/// Appends one JSON line. The host has already checked the event's header.
pub fn write_event(out: &mut Vec<u8>, event: &OutgoingEvent<'_>) {
    match str::from_utf8(event.body) {
        Ok(text) => {
            out.extend_from_slice(br#"{"body":"#);
            hubcap_json::write::string(out, text);
        }
        Err(_) => {
            out.extend_from_slice(br#"{"bodyBase64":"#);
            hubcap_json::write::base64(out, event.body);
        }
    }
    for (name, text) in [("partitionKey", event.key), ("partitionId", event.partition)] {
        member(out, name, if text.is_empty() { Value::Null } else { Value::String(text) });
    }
    let section = |code| message::sections(event.header).flatten().find(|section| section.code == code);
    let encoded = |code| section(code).map(|section| section.value).unwrap_or_default();
    out.extend_from_slice(br#","properties":"#);
    let _ = json::map(out, encoded(code::APPLICATION_PROPERTIES));
    if let Ok(Correlation { message_id, correlation_id, content_type }) =
        Correlation::read(encoded(code::PROPERTIES))
    {
        let members =
            [("messageId", message_id), ("correlationId", correlation_id), ("contentType", content_type)];
        members
            .into_iter()
            .filter(|(_, value)| !matches!(value, Value::Null))
            .for_each(|(name, value)| member(out, name, value));
    }
    out.extend_from_slice(b"}\n");
}

fn member(out: &mut Vec<u8>, name: &str, value: Value<'_>) {
    out.push(b',');
    hubcap_json::write::string(out, name);
    out.push(b':');
    let _ = json::value(out, value);
}
