//! One OpenTelemetry span per delivery, linked to the traces that its events came from.

use crate::{PartitionContext, Shaped};
use hubcap_amqp::message::traceparent;
use hubcap_client::EventBatch;
use opentelemetry::KeyValue;
use opentelemetry::global::{self, BoxedSpan};
use opentelemetry::trace::{
    Span, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState, Tracer,
};

/// The SDK's own default limit.
const MOST_LINKS: usize = 128;

/// `None` unless the program has installed a tracer provider, and it samples this span.
pub(crate) fn begin(context: &PartitionContext, events: &EventBatch, shaped: &Shaped) -> Option<BoxedSpan> {
    let tracer = global::tracer("hubcap");
    let mut span = Some(tracer.span_builder("process").with_kind(SpanKind::Consumer).start(&tracer))
        .filter(Span::is_recording)?;
    let first = events.get(shaped.range.start)?;
    span.set_status(Status::error("abandoned"));
    span.update_name(format!("process {}", context.scope.hub));
    span.set_attributes([
        KeyValue::new("messaging.system", "eventhubs"),
        KeyValue::new("messaging.operation.name", "process"),
        KeyValue::new("messaging.operation.type", "process"),
        KeyValue::new("server.address", context.scope.host.clone()),
        KeyValue::new("messaging.destination.name", context.scope.hub.clone()),
        KeyValue::new("messaging.destination.partition.id", context.partition.clone()),
        KeyValue::new("messaging.consumer.group.name", context.scope.group.clone()),
        KeyValue::new("messaging.batch.message_count", shaped.range.len() as i64),
        KeyValue::new("hubcap.pipeline", context.scope.pipeline.clone()),
        KeyValue::new("hubcap.sequence_number", first.sequence_number()),
        KeyValue::new("hubcap.offset", first.offset().to_owned()),
    ]);
    let in_range = shaped.range.clone().filter_map(|index| events.get(index));
    for link in
        in_range.filter_map(|event| parse(traceparent(event.application_properties())?)).take(MOST_LINKS)
    {
        span.add_link(link, Vec::new());
    }
    Some(span)
}

/// A span that is dropped without this belongs to a batch that was abandoned.
pub(crate) fn end(span: Option<BoxedSpan>, dead_letters: usize) {
    let Some(mut span) = span else { return };
    span.set_attribute(KeyValue::new("hubcap.refused", dead_letters as i64));
    span.set_status(Status::Ok);
    span.end();
}

fn parse(traceparent: &[u8]) -> Option<SpanContext> {
    let mut parts = str::from_utf8(traceparent).ok()?.split('-').skip(1);
    let (trace, span) = (TraceId::from_hex(parts.next()?).ok()?, SpanId::from_hex(parts.next()?).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(parts.next()?, 16).ok()?);
    Some(SpanContext::new(trace, span, flags, true, TraceState::default())).filter(SpanContext::is_valid)
}
