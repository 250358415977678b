//! Any bytes as a message: it is indexed, read, written in each format, and amended with its own metadata.
#![no_main]

use hubcap_amqp::table::Received;
use hubcap_amqp::{Events, Reader, message};
use hubcap_records::{BodyFormat, Encoder, Encoding, Input, InputKind, Origin, Record, raw_records};
use hubcap_settings::Format;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut json = Vec::new();
    if Reader::new(data).read().and_then(|value| hubcap_amqp::json::value(&mut json, value)).is_ok() {
        assert_json(&json);
    }
    let _ = message::check_header(data);
    let rows = [Received::index(data, 0)];
    let (events, envelope) = (Events { data, rows: &rows }, Encoding::Lines(Format::Envelope));
    assert_json(raw_records(&envelope, Origin::default(), events, 0..1).data());

    let input = Input::new(events, true);
    let Some(event) = input.iter().find(|event| event.kind != InputKind::Unreadable) else { return };
    let metadata = event.metadata.of(input.data());
    assert_json(metadata);
    for encoding in [&envelope, &Encoding::Hub] {
        let mut encoder = Encoder::new(encoding, &input, Origin::default(), 0, 1);
        let record =
            Record { event: 0, body: b"1", metadata, format: BodyFormat::Json, part: None, is_changed: true };
        if encoder.push(record, std::iter::empty()).is_ok() && matches!(encoding, Encoding::Lines(_)) {
            assert_json(encoder.finish().data());
        }
    }
});

fn assert_json(bytes: &[u8]) {
    serde_json::from_slice::<&RawValue>(bytes).unwrap();
}
