//! The `http` destination. A partition has one request in flight, so its order holds.

use std::sync::Arc;

use crate::Environment;
use hubcap_error::Error;
use hubcap_settings::{Http as Settings, HttpBatch};
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::de::IgnoredAny;

use super::endpoint::{Endpoint, Sources, pin};
use super::outbox::{Outbox, Record, concatenated};
use super::{DEFAULT_REQUEST_BYTES, Post, Streak, Verdict, correlation, deliver, discreet};
use hubcap_processor::{Destination, Stream, Writer};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

#[derive(Clone)]
pub(crate) struct Http {
    endpoint: Arc<Endpoint>,
    streak: Arc<Streak>,
    batch: HttpBatch,
    is_templated: bool,
    /// The most bytes of records in one request.
    limit: usize,
}

impl Http {
    pub fn open(settings: &Settings, environment: &Environment) -> Result<Self, Error> {
        let headers =
            settings.headers.iter().map(|(name, value)| (name.clone(), "", value.clone())).collect();
        let sources = Sources { url: settings.url.clone(), headers, reply_bytes: 16 << 10 };
        let pin = pin(settings.certificate_sha256.as_deref())?;
        let endpoint =
            Endpoint::open(environment, sources, settings.proxy.as_ref(), settings.ca_file.as_deref(), pin)?;
        let is_templated = settings.body.is_some();
        let batch = if is_templated { HttpBatch::Single } else { settings.batch.unwrap_or_default() };
        let request_bytes = settings.max_request_bytes.unwrap_or(DEFAULT_REQUEST_BYTES);
        let limit = match batch {
            HttpBatch::Lines => request_bytes,
            HttpBatch::Array => request_bytes.saturating_sub("[".len()),
            HttpBatch::Single => 0,
        };
        Ok(Self { endpoint: Arc::new(endpoint), streak: Arc::default(), batch, is_templated, limit })
    }

    fn body(&self, records: &[Record]) -> (Vec<u8>, HeaderValue) {
        match (self.batch, records) {
            (HttpBatch::Single, [record]) => {
                let body = if self.is_templated { record.bytes() } else { record.bytes().trim_ascii_end() };
                let own =
                    record.metadata().filter(|_| record.has_body(body)).and_then(correlation::content_type);
                (body.to_vec(), own.unwrap_or_else(|| content_type(body)))
            }
            (HttpBatch::Array, _) => {
                let elements: Vec<_> = records.iter().map(|record| record.bytes().trim_ascii_end()).collect();
                ([b"[", elements.join(&b',').as_slice(), b"]"].concat(), JSON)
            }
            _ => (concatenated(records), HeaderValue::from_static("application/x-ndjson")),
        }
    }
}

fn content_type(body: &[u8]) -> HeaderValue {
    match str::from_utf8(body) {
        Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => JSON,
        Ok(_) => HeaderValue::from_static("text/plain; charset=utf-8"),
        Err(_) => HeaderValue::from_static("application/octet-stream"),
    }
}

impl Post for Http {
    async fn post(&mut self, records: &[Record]) -> Verdict {
        let mut headers = match records {
            [record] => record.metadata().map(correlation::headers).unwrap_or_default(),
            _ => HeaderMap::new(),
        };
        let (body, content_type) = self.body(records);
        headers.insert(CONTENT_TYPE, content_type);
        let mut reply = match self.endpoint.send(Method::POST, |_| (), headers, body.into()).await {
            Ok(reply) => reply,
            Err(error) => return error.into(),
        };
        match reply.status.as_u16() {
            200..300 => Verdict::Delivered,
            status @ (400 | 413 | 422) => {
                Verdict::Refused { kind: (status, None), reason: reply.reason(), suspect: None }
            }
            _ => Verdict::Again(
                self.endpoint.failure(discreet(&mut reply, records), "check `url` and `headers`").await,
                reply.retry_after(),
            ),
        }
    }
}

impl Destination for Http {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        let (mut http, streak) = (self.clone(), self.streak.clone());
        Outbox::serve(|mut outbox| async move {
            while let Some(records) = outbox.next_request(http.limit).await {
                deliver(&mut http, &stream, &streak, &records).await;
            }
        })
    }

    fn window_bytes(&self) -> usize {
        self.limit.saturating_mul(4).max(2 << 20)
    }
}
