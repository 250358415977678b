//! Carries the requests of the Azure SDK over a [`Network`].

use std::sync::Arc;
use std::time::Duration;

use azure_core::error::ErrorKind;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{
    AsyncRawResponse, ClientOptions, HttpClient, RawResponse, Request, RetryOptions, StatusCode, Transport,
};
pub use hubcap_error::find;
use hubcap_net::Network;

use crate::Error;

/// Sends one request and reads the whole reply. No error repeats the address's query, which may be a SAS.
pub async fn send(network: &Network, request: &Request, deadline: Duration) -> Result<RawResponse, Error> {
    let client = network.http().map_err(|error| Error::invalid(hubcap_net::describe(&error)))?;
    let exchange = async { client.execute_request(request).await?.try_into_raw_response().await };
    let error = match tokio::time::timeout(deadline, exchange).await {
        Ok(Ok(response)) => return Ok(response),
        Ok(Err(error)) => match find::<reqwest::Error>(&error).and_then(std::error::Error::source) {
            Some(cause) => hubcap_net::classify(hubcap_net::describe(cause), cause),
            None => Error::retry(error),
        },
        Err(_) => Error::retry(format!("no answer in {deadline:?}")),
    };
    Err(error.context(format!("cannot reach {}", request.url().origin().ascii_serialization())))
}

/// Options for an SDK client whose every request is made, once, by `transport`.
pub fn client_options(transport: Arc<dyn Policy>) -> ClientOptions {
    ClientOptions {
        transport: Some(Transport::with_policy(transport)),
        retry: RetryOptions::none(),
        ..ClientOptions::default()
    }
}

/// Hands a transport's outcome to the SDK, which does not retry such an error. [`find`] gets it back.
pub fn hand_over<E>(outcome: Result<RawResponse, E>) -> PolicyResult
where
    E: std::error::Error + Send + Sync + 'static,
{
    let (status, headers, body) =
        outcome.map_err(|error| azure_core::Error::new(ErrorKind::Other, error))?.deconstruct();
    Ok(AsyncRawResponse::from_bytes(status, headers, body))
}

/// Whether a reply with this status may be different next time.
pub fn is_transient(status: StatusCode) -> bool {
    matches!(u16::from(status), 408 | 429 | 500..)
}

/// A server's words, made fit for one line of a log.
pub(crate) fn one_line(text: &str) -> String {
    const LONGEST: usize = 1000;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").chars().take(LONGEST).collect()
}
