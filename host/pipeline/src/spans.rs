//! One OpenTelemetry span per delivery, linked to the traces that its events came from.

use hubcap_host::{Abandoned, EventBatch, Place, Refusal, Shaped};
use hubcap_wire::message::traceparent;
use opentelemetry::KeyValue;
use opentelemetry::global::{self, BoxedSpan};
use opentelemetry::trace::{
    Span, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState, Tracer,
};

/// The SDK's own default limit.
const MOST_LINKS: usize = 128;

/// `None` unless the program has installed a tracer provider, and it samples this span.
pub(crate) fn begin(place: &Place, events: &EventBatch, shaped: &Shaped) -> Option<BoxedSpan> {
    let tracer = global::tracer("hubcap");
    let mut span = Some(tracer.span_builder("process").with_kind(SpanKind::Consumer).start(&tracer))
        .filter(Span::is_recording)?;
    let first = events.get(shaped.range.start)?;
    span.update_name(format!("process {}", place.scope.hub));
    span.set_attributes([
        KeyValue::new("messaging.system", "eventhubs"),
        KeyValue::new("messaging.operation.type", "process"),
        KeyValue::new("server.address", place.scope.host.clone()),
        KeyValue::new("messaging.destination.name", place.scope.hub.clone()),
        KeyValue::new("messaging.destination.partition.id", place.partition.clone()),
        KeyValue::new("messaging.consumer.group.name", place.scope.group.clone()),
        KeyValue::new("messaging.batch.message_count", shaped.range.len() as i64),
        KeyValue::new("hubcap.pipeline", place.scope.pipeline.clone()),
        KeyValue::new("hubcap.sequence_number", first.sequence_number()),
        KeyValue::new("hubcap.offset", first.offset().to_owned()),
    ]);
    let in_range = shaped.range.clone().filter_map(|index| events.get(index));
    for context in
        in_range.filter_map(|event| parse(traceparent(event.application_properties())?)).take(MOST_LINKS)
    {
        span.add_link(context, Vec::new());
    }
    Some(span)
}

pub(crate) fn end(span: Option<BoxedSpan>, outcome: &Result<Vec<Refusal>, Abandoned>) {
    let Some(mut span) = span else { return };
    match outcome {
        Ok(refusals) => span.set_attribute(KeyValue::new("hubcap.refused", refusals.len() as i64)),
        Err(Abandoned) => span.set_status(Status::error("abandoned")),
    }
    span.end();
}

fn parse(traceparent: &[u8]) -> Option<SpanContext> {
    let mut parts = str::from_utf8(traceparent).ok()?.split('-').skip(1);
    let (trace, span) = (TraceId::from_hex(parts.next()?).ok()?, SpanId::from_hex(parts.next()?).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(parts.next()?, 16).ok()?);
    Some(SpanContext::new(trace, span, flags, true, TraceState::default())).filter(SpanContext::is_valid)
}
