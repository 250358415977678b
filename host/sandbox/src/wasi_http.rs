//! A component's own HTTP calls, to the policy's hosts only.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http_body_util::{BodyExt, Limited};
use hubcap_net::Network;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use hubcap_config::Policy;

const MAX_REQUEST_BYTES: usize = 8 << 20;

type Io = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub(crate) struct GrantedHttp {
    policy: Arc<Policy>,
    network: Network,
    has_warned: Arc<AtomicBool>,
}

impl GrantedHttp {
    pub fn new(policy: Arc<Policy>, network: Network) -> Self {
        Self { policy, network, has_warned: Arc::default() }
    }

    /// The check reads the very URL that is then requested.
    fn granted_url(&self, uri: &http::Uri) -> Result<reqwest::Url, Error> {
        let url = reqwest::Url::parse(&uri.to_string()).map_err(|_| Error::HttpRequestUriInvalid)?;
        let (host, port) =
            url.host_str().zip(url.port_or_known_default()).ok_or(Error::HttpRequestUriInvalid)?;
        if self.policy.component_http.iter().any(|pattern| pattern.matches(host, port)) {
            return Ok(url);
        }
        let refusal = format!(
            "{}: the component may not call {host}:{port}; to allow it, add this to the policy: \
             component_http = [\"{host}:{port}\"]",
            hubcap_config::REFUSED
        );
        warn_once(&self.has_warned, &refusal);
        Err(Error::HttpRequestDenied)
    }
}

/// The guest gets only an error code, so the line of policy goes to the log.
fn warn_once(has_warned: &AtomicBool, refusal: &str) {
    if !has_warned.swap(true, Ordering::Relaxed) {
        tracing::warn!("{refusal}");
    }
}

impl WasiHttpHooks for GrantedHttp {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        _options: Option<RequestOptions>,
        _response_outcome: Io,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Io), Error>> + Send> {
        let (url, network) = (self.granted_url(request.uri()), self.network.clone());
        let has_warned = self.has_warned.clone();
        Box::new(async move {
            let (url, (head, body)) = (url?, request.into_parts());
            let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
            let body =
                body.map_err(|_| Error::HttpRequestBodySize(Some(MAX_REQUEST_BYTES as u64)))?.to_bytes();
            let request = network.http().map_err(Error::Tls)?.request(head.method, url).headers(head.headers);
            let response = request.body(body).send().await.map_err(|error| {
                if let Some(hubcap_error::Error::Denied(refusal)) = hubcap_error::find(&error) {
                    warn_once(&has_warned, refusal);
                    Error::DestinationIpProhibited
                } else if error.is_timeout() {
                    Error::ConnectionTimeout
                } else {
                    Error::DestinationUnavailable
                }
            })?;
            let response = http::Response::from(response);
            let response =
                response.map(|body| body.map_err(|_| Error::HttpResponseIncomplete).boxed_unsync());
            Ok((response, Box::new(async { Ok(()) }) as Io))
        })
    }
}
