//! The `splunk_hec` destination.
//!
//! An acknowledgement id means something only on its channel and its indexer, and each indexer counts
//! from 0. So a channel here has at most one id outstanding, and is replaced after any request whose
//! fate is unknown. Then no other indexer holds an id that could confirm the wrong request, wherever a
//! load balancer sends the poll.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use crate::Environment;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use hubcap_error::Error;
use hubcap_net::Backoff;
use hubcap_settings::{Secret, SplunkHec};
use reqwest::Method;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, COOKIE, HeaderMap, HeaderValue, SET_COOKIE};
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use url::Url;
use uuid::Uuid;

use super::endpoint::{Endpoint, Reply, Sources, pin};
use super::outbox::{Outbox, Record, concatenated};
use super::{DEFAULT_REQUEST_BYTES, Post, Streak, Verdict, deliver, discreet};
use crate::retry::Attempts;
use hubcap_processor::{Destination, Stream, Writer};

const COLLECTOR: &str = "/services/collector";
const DEFAULT_ACKNOWLEDGE_SECS: f64 = 300.0;
/// How long to hold back when Splunk says that it is nearly full.
const BREATHER: Duration = Duration::from_secs(1);
/// A body up to this size compresses in less time than a handover to another thread takes.
const SMALL_BODY_BYTES: usize = 16 << 10;
const MAX_COOKIES: usize = 16;
const TURN_ACKNOWLEDGEMENT_ON: &str =
    "turn on indexer acknowledgement for the token, or remove `acknowledge`";

/// The collector's own status codes.
mod code {
    pub const SUCCESS: u32 = 0;
    pub const INVALID_FORMAT: u32 = 6;
    pub const WRONG_INDEX: u32 = 7;
    pub const CHANNEL_MISSING: u32 = 10;
    pub const CHANNEL_INVALID: u32 = 11;
    pub const EVENT_MISSING: u32 = 12;
    pub const EVENT_BLANK: u32 = 13;
    pub const ACKNOWLEDGEMENT_OFF: u32 = 14;
    pub const INVALID_FIELDS: u32 = 15;
    pub const QUEUE_NEARLY_FULL: u32 = 24;
    pub const ACKNOWLEDGEMENTS_NEARLY_FULL: u32 = 25;
}

#[derive(Default, Deserialize)]
struct Answer {
    code: Option<u32>,
    #[serde(rename = "ackId", alias = "ackID")]
    id: Option<u64>,
    #[serde(rename = "invalid-event-number")]
    suspect: Option<usize>,
    acks: Option<HashMap<u64, bool>>,
}

#[derive(Clone)]
pub(crate) struct Splunk {
    endpoint: Arc<Endpoint>,
    streak: Arc<Streak>,
    /// How long to wait for an acknowledgement, if they are wanted.
    acknowledge_within: Option<Duration>,
    has_index_per_event: bool,
    gzip: bool,
    limit: usize,
}

impl Splunk {
    pub fn open(settings: &SplunkHec, environment: &Environment) -> Result<Self, Error> {
        let headers = vec![("authorization".to_owned(), "Splunk ", settings.token.clone())];
        let sources = Sources { url: Secret::Text(settings.url.clone()), headers, reply_bytes: 16 << 10 };
        let pin = pin(settings.certificate_sha256.as_deref())?;
        let endpoint =
            Endpoint::open(environment, sources, settings.proxy.as_ref(), settings.ca_file.as_deref(), pin)?;
        let timeout =
            hubcap_processor::seconds(settings.acknowledge_timeout_secs.unwrap_or(DEFAULT_ACKNOWLEDGE_SECS));
        Ok(Self {
            endpoint: Arc::new(endpoint),
            streak: Arc::default(),
            acknowledge_within: settings.acknowledge.then_some(timeout),
            has_index_per_event: settings.index.as_ref().is_some_and(|index| SplunkHec::has_slot(index)),
            gzip: settings.gzip.unwrap_or(true),
            limit: settings.max_request_bytes.unwrap_or(DEFAULT_REQUEST_BYTES),
        })
    }

    /// How many requests of one partition may be in flight.
    fn channels(&self) -> usize {
        if self.acknowledge_within.is_some() { 8 } else { 2 }
    }
}

impl Destination for Splunk {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        let splunk = self.clone();
        Outbox::serve(|outbox| async move {
            let outbox = tokio::sync::Mutex::new(outbox);
            let next_request = || async { outbox.lock().await.next_request(splunk.limit).await };
            let work = |_| async {
                let mut channel = Channel::new(&splunk, &stream);
                while let Some(records) = next_request().await {
                    deliver(&mut channel, &stream, &splunk.streak, &records).await;
                }
            };
            join_all((0..splunk.channels()).map(work)).await;
        })
    }

    fn window_bytes(&self) -> usize {
        self.limit.saturating_mul(2 * self.channels()).max(2 << 20)
    }

    fn usual_delay(&self) -> Duration {
        self.acknowledge_within.unwrap_or_default()
    }
}

struct Channel<'a> {
    splunk: &'a Splunk,
    stream: &'a Stream,
    id: Uuid,
    /// What a load balancer set to keep this channel on one indexer.
    cookies: BTreeMap<String, String>,
    /// Splunk took a request and gave no id. It would index every repeat, so none is sent for now.
    lacks_acknowledgement: bool,
}

impl Post for Channel<'_> {
    async fn post(&mut self, records: &[Record]) -> Verdict {
        let verdict = self.attempt(records).await.unwrap_or_else(Verdict::from);
        if !matches!(verdict, Verdict::Delivered) {
            (self.id, self.cookies) = (Uuid::new_v4(), BTreeMap::new());
        }
        verdict
    }
}

impl<'a> Channel<'a> {
    fn new(splunk: &'a Splunk, stream: &'a Stream) -> Self {
        Self { splunk, stream, id: Uuid::new_v4(), cookies: BTreeMap::new(), lacks_acknowledgement: false }
    }

    async fn attempt(&mut self, records: &[Record]) -> Result<Verdict, Error> {
        if self.lacks_acknowledgement {
            let (reply, answer) = self.poll(0).await?;
            if answer.acks.is_none() && answer.code != Some(code::CHANNEL_INVALID) {
                return Err(self.splunk.endpoint.failure(&reply, TURN_ACKNOWLEDGEMENT_ON).await);
            }
            self.lacks_acknowledgement = false;
        }
        let (mut body, mut headers) = (concatenated(records), HeaderMap::new());
        if self.splunk.gzip {
            body = gzip(body).await.map_err(|error| Error::retry(format!("cannot compress: {error}")))?;
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let (mut reply, answer) = self.send("event", headers, body).await?;
        self.keep_cookies(&reply.headers);
        let is_the_records_fault = match (reply.status.as_u16(), answer.code) {
            (200, Some(code::SUCCESS)) => return self.confirm(answer.id).await,
            (200, Some(code::QUEUE_NEARLY_FULL | code::ACKNOWLEDGEMENTS_NEARLY_FULL)) => {
                sleep(BREATHER).await;
                return self.confirm(answer.id).await;
            }
            (400, Some(code::WRONG_INDEX)) => self.splunk.has_index_per_event,
            (
                400,
                Some(code::INVALID_FORMAT | code::EVENT_MISSING | code::EVENT_BLANK | code::INVALID_FIELDS),
            )
            | (413, _) => true,
            _ => false,
        };
        Ok(if is_the_records_fault {
            let kind = (reply.status.as_u16(), answer.code);
            Verdict::Refused { kind, reason: reply.reason(), suspect: answer.suspect }
        } else {
            Verdict::Again(self.failure(discreet(&mut reply, records), &answer).await, reply.retry_after())
        })
    }

    /// Waits until the request that was given `id` is indexed, if that is wanted.
    async fn confirm(&mut self, id: Option<u64>) -> Result<Verdict, Error> {
        let Some(timeout) = self.splunk.acknowledge_within else { return Ok(Verdict::Delivered) };
        let Some(id) = id else {
            self.lacks_acknowledgement = true;
            return Err(Error::refused(format!("Splunk gave no ackId; {TURN_ACKNOWLEDGEMENT_ON}")));
        };
        let mut pauses = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        let (deadline, mut attempts) = (Instant::now() + timeout, Attempts::new(self.stream));
        while Instant::now() < deadline {
            tokio::time::sleep_until(deadline.min(Instant::now() + pauses.next_delay())).await;
            match self.poll(id).await {
                Ok((reply, Answer { acks: Some(acks), .. })) if reply.status.is_success() => {
                    attempts.succeeded();
                    if acks.get(&id) == Some(&true) {
                        return Ok(Verdict::Delivered);
                    }
                }
                Ok((_, Answer { code: Some(code::CHANNEL_INVALID), .. })) => break,
                Ok((reply, answer)) => {
                    attempts.failed(&self.failure(&reply, &answer).await, reply.retry_after()).await
                }
                Err(error) => attempts.failed(&error, Duration::ZERO).await,
            }
        }
        Err(Error::retry("Splunk did not acknowledge a request, so it is sent again"))
    }

    async fn poll(&self, id: u64) -> Result<(Reply, Answer), Error> {
        self.send("ack", HeaderMap::new(), format!("{{\"acks\":[{id}]}}").into()).await
    }

    async fn send(
        &self,
        action: &str,
        mut headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<(Reply, Answer), Error> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.splunk.acknowledge_within.is_some()
            && let Ok(id) = self.id.to_string().try_into()
        {
            headers.insert("x-splunk-request-channel", id);
        }
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if !cookies.is_empty()
            && let Ok(cookies) = cookies.join("; ").try_into()
        {
            headers.insert(COOKIE, cookies);
        }
        let reply =
            self.splunk.endpoint.send(Method::POST, |url| locate(url, action), headers, body.into()).await?;
        let answer = serde_json::from_slice(&reply.body).unwrap_or_default();
        Ok((reply, answer))
    }

    fn keep_cookies(&mut self, headers: &HeaderMap) {
        if self.splunk.acknowledge_within.is_none() {
            return;
        }
        let set = headers.get_all(SET_COOKIE).iter();
        for (name, value) in set.filter_map(|cookie| cookie.to_str().ok()?.split(';').next()?.split_once('='))
        {
            if self.cookies.len() < MAX_COOKIES || self.cookies.contains_key(name.trim()) {
                self.cookies.insert(name.trim().to_owned(), value.trim().to_owned());
            }
        }
    }

    async fn failure(&self, reply: &Reply, answer: &Answer) -> Error {
        let advice = match answer.code {
            _ if reply.status.is_success() => {
                "that does not confirm delivery; check that `url` is the collector's"
            }
            Some(code::WRONG_INDEX) => "check `index`, and that the token may write to it",
            Some(code::CHANNEL_MISSING) => {
                "the token has indexer acknowledgement on, so set acknowledge = true"
            }
            Some(code::ACKNOWLEDGEMENT_OFF) => TURN_ACKNOWLEDGEMENT_ON,
            _ => "check `url` and `token`",
        };
        self.splunk.endpoint.failure(reply, advice).await
    }
}

/// Users give the server alone, or any of the collector's addresses, perhaps below a gateway's path.
fn locate(url: &mut Url, action: &str) {
    let prefix = url.path().split(COLLECTOR).next().unwrap_or_default().trim_end_matches('/');
    url.set_path(&format!("{prefix}{COLLECTOR}/{action}"));
}

async fn gzip(body: Vec<u8>) -> std::io::Result<Vec<u8>> {
    let is_small = body.len() <= SMALL_BODY_BYTES;
    let compress = move || {
        let mut encoder = GzEncoder::new(Vec::with_capacity(body.len() / 4), Compression::fast());
        encoder.write_all(&body)?;
        encoder.finish()
    };
    if is_small { compress() } else { tokio::task::spawn_blocking(compress).await? }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_address_of_the_collector_leads_to_the_same_place() {
        for path in
            ["", "/", "/services/collector", "/services/collector/event/1.0", "/services/collector/raw"]
        {
            for server in ["https://splunk.example.com:8088", "https://example.com/gateway"] {
                let mut url = format!("{server}{path}").parse().unwrap();
                super::locate(&mut url, "ack");
                assert_eq!(url.as_str(), format!("{server}/services/collector/ack"));
            }
        }
    }
}
