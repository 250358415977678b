//! A server, and the secrets that open it. No error made here holds any of them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::Environment;
use bytes::Bytes;
use hubcap_error::{Error, Reason};
use hubcap_net::{Pin, describe};
use hubcap_settings::{Secret, parse_fingerprint};
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use url::Url;

use super::redaction::Redactor;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Where to find what each request needs.
#[derive(Clone)]
pub(crate) struct Sources {
    pub url: Secret,
    /// Each header's name, the text before its secret, and that secret.
    pub headers: Vec<(String, &'static str, Secret)>,
    /// How much of a reply is read.
    pub reply_bytes: usize,
}

struct Access {
    url: Url,
    headers: HeaderMap,
    redactor: Redactor,
}

pub(crate) struct Endpoint {
    client: reqwest::Client,
    proxy: Option<Url>,
    sources: Sources,
    access: Mutex<Arc<Access>>,
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    access: Arc<Access>,
}

impl Sources {
    fn read(&self, proxy: Option<&Url>) -> Result<Access, String> {
        let url = self.url.read().map_err(|error| error.to_string())?;
        let url = Url::parse(url.expose_secret()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| format!("the address ({:?}) is not an http or https URL", self.url))?;
        let mut headers = HeaderMap::new();
        for (name, prefix, secret) in &self.headers {
            let text = secret.read().map_err(|error| error.to_string())?;
            let mut value = HeaderValue::try_from(format!("{prefix}{}", text.expose_secret()))
                .map_err(|_| format!("{secret:?} cannot be the value of the header {name}"))?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| format!("{name:?} is no header"))?, value);
        }
        Ok(Access { redactor: Redactor::new(&url, &headers, proxy), url, headers })
    }
}

/// The pin of a destination that takes `certificate_sha256`.
pub(super) fn pin(fingerprint: Option<&str>) -> Result<Pin, Error> {
    let Some(fingerprint) = fingerprint else { return Ok(Pin::Unset) };
    parse_fingerprint(fingerprint)
        .map(Pin::Set)
        .ok_or_else(|| Error::invalid("`certificate_sha256` is not 64 hex digits"))
}

impl Endpoint {
    pub fn open(
        environment: &Environment,
        sources: Sources,
        proxy: Option<&Secret>,
        ca_file: Option<&Path>,
        pin: Pin,
    ) -> Result<Self, Error> {
        let proxy = proxy.map(Secret::read).transpose().map_err(Error::invalid)?;
        let network = environment.network.configured(proxy.as_ref(), ca_file).map_err(Error::invalid)?;
        let client = network.pinned(pin).http().map_err(Error::invalid)?;
        let proxy = proxy.and_then(|proxy| Url::parse(proxy.expose_secret()).ok());
        let access = sources.read(proxy.as_ref()).map_err(Error::invalid)?;
        if matches!(pin, Pin::Set(_)) && access.url.scheme() != "https" {
            return Err(Error::invalid("`certificate_sha256` needs an https address"));
        }
        Ok(Self { client, proxy, sources, access: Mutex::new(Arc::new(access)) })
    }

    /// Makes one request. `locate` may change the address's path and query. Configured headers replace
    /// those in `headers`.
    pub async fn send(
        &self,
        method: Method,
        locate: impl FnOnce(&mut Url),
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Reply, Error> {
        let access = self.access.lock().clone();
        let mut url = access.url.clone();
        locate(&mut url);
        headers.extend(access.headers.clone());
        let unanswered = |error: reqwest::Error| {
            let error = error.without_url();
            hubcap_net::classify(describe(&error), &error)
        };
        let request = self.client.request(method, url).headers(headers).body(body);
        let mut response = request.send().await.map_err(unanswered)?;
        let mut body = Vec::new();
        while body.len() < self.sources.reply_bytes
            && let Some(chunk) = response.chunk().await.map_err(unanswered)?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body, access })
    }

    /// What a reply that is neither a success nor about the records means. If it takes a person to
    /// fix, the secrets are read again, since that may be how they do it.
    pub async fn failure(&self, reply: &Reply, advice: &str) -> Error {
        let cause = reply.summary();
        let advice = match reply.status.as_u16() {
            501 | 505 => advice,
            408 | 421 | 423 | 425 | 429 | 500.. => return Error::retry(cause),
            300..400 => "redirects are not followed, so configure the final address",
            _ => advice,
        };
        match self.read_again().await {
            Ok(()) => Error::refused(format!("{cause}; {advice}")),
            Err(problem) => Error::refused(format!("{cause}; {problem}")),
        }
    }

    async fn read_again(&self) -> Result<(), String> {
        let (sources, proxy) = (self.sources.clone(), self.proxy.clone());
        let reading = tokio::task::spawn_blocking(move || sources.read(proxy.as_ref()));
        let fresh = reading.await.map_err(|error| error.to_string())??;
        let mut access = self.access.lock();
        // The policy was checked against the first host, and the headers are meant for it alone.
        if fresh.url.origin() != access.url.origin() {
            return Err(format!("{:?} now names another server; restart to use it", self.sources.url));
        }
        *access = Arc::new(fresh);
        Ok(())
    }
}

impl Reply {
    /// The status and the start of the body, which may echo the request, with its secrets hidden.
    pub fn summary(&self) -> String {
        self.reason().to_string()
    }

    /// The same, for a dead letter. A log gets only the status.
    pub fn reason(&self) -> Reason {
        let excerpt = self.access.redactor.excerpt(&self.body);
        Reason::new(format!("HTTP {}", self.status), Some(excerpt.as_str()).filter(|text| !text.is_empty()))
    }

    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Duration {
        let asked = self.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        asked.and_then(|text| wait(text, jiff::Timestamp::now())).unwrap_or_default()
    }
}

fn wait(retry_after: &str, now: jiff::Timestamp) -> Option<Duration> {
    let wait = match retry_after.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => {
            let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(retry_after).ok()?;
            date.duration_since(now).try_into().ok()?
        }
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let now = "2027-01-02T10:05:00Z".parse().unwrap();
        assert_eq!(wait(" 7", now), Some(Duration::from_secs(7)));
        assert_eq!(wait("Sat, 02 Jan 2027 10:05:30 GMT", now), Some(Duration::from_secs(30)));
        assert_eq!(wait("999999999", now), Some(MAX_RETRY_AFTER));
        for useless in ["Sat, 02 Jan 2027 10:04:00 GMT", "-1", "NaN", "soon"] {
            assert_eq!(wait(useless, now), None);
        }
    }
}
