//! The headers that tie a request to the event that caused it.

use hubcap_amqp::message::{self, Correlation};
use hubcap_client::Event;
use reqwest::header::{HeaderMap, HeaderValue};

use crate::metadata::text;

/// Servers refuse large headers, and would then refuse the record for good.
const MAX_VALUE_BYTES: usize = 1024;

/// The event's trace context and ids.
pub(super) fn headers(event: Event<'_>) -> HeaderMap {
    let properties = event.application_properties();
    let (trace, ids) = (message::traceparent(properties), Correlation::read(event.properties()).ok());
    let state = trace.and_then(|_| message::lookup(properties, b"tracestate")?.readable_text());
    let values = [
        ("traceparent", trace.and_then(header_text)),
        ("diagnostic-id", trace.and_then(header_text)),
        ("tracestate", state.and_then(header_text)),
        ("x-message-id", ids.and_then(|ids| header_text(text(ids.message_id)?.as_bytes()))),
        ("x-correlation-id", ids.and_then(|ids| header_text(text(ids.correlation_id)?.as_bytes()))),
    ];
    values.into_iter().filter_map(|(name, value)| Some((name.parse().ok()?, value?))).collect()
}

pub(super) fn content_type(event: Event<'_>) -> Option<HeaderValue> {
    header_text(Correlation::read(event.properties()).ok()?.content_type.text()?)
}

fn header_text(value: &[u8]) -> Option<HeaderValue> {
    let is_fit = (1..=MAX_VALUE_BYTES).contains(&value.len()) && value.is_ascii();
    HeaderValue::from_bytes(value).ok().filter(|_| is_fit)
}
