//! The calling side of the control socket.

use std::path::Path;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use hubcap_host::Versions;
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::api::SwapReply;
use super::socket::{Address, is_abandoned, sockets_in};
use super::{RunStatus, SwapRequest, TapRequest};
use crate::failure::{Failure, Outcome};

const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

/// A `hubcap run` on this machine.
pub struct Process {
    client: reqwest::Client,
    _address: Address,
}

impl Process {
    /// Every process that uses `state_dir`, with its status. It is an error if there is none.
    pub async fn find(state_dir: &Path) -> Outcome<Vec<(Self, RunStatus)>> {
        let mut found = Vec::new();
        for path in sockets_in(state_dir).filter(|path| !is_abandoned(path)) {
            let address = Address::of(&path)?;
            let client = reqwest::Client::builder()
                .unix_socket(address.path.clone())
                .no_proxy()
                .tls_certs_only([])
                .build();
            let process = Self { client: client.map_err(unreachable)?, _address: address };
            let status: RunStatus = json(process.client.get(url("status")).timeout(STATUS_TIMEOUT)).await?;
            found.push((process, status));
        }
        if found.is_empty() {
            return Err(Failure::Running(format!(
                "no `hubcap run` is using the state folder {}",
                state_dir.display()
            )));
        }
        found.sort_by_key(|(_, status)| status.pid);
        Ok(found)
    }

    pub async fn swap(&self, request: &SwapRequest) -> Outcome<SwapReply> {
        json(self.client.post(url("swap")).json(request)).await
    }

    pub async fn rollback(&self) -> Outcome<Versions> {
        json(self.client.post(url("rollback"))).await
    }

    /// Ends when the process does.
    pub async fn tap(&self, request: &TapRequest) -> Outcome<BoxStream<'static, String>> {
        let bytes = send(self.client.get(url("tap")).query(request)).await?.bytes_stream();
        let lines =
            FramedRead::new(StreamReader::new(bytes.map_err(std::io::Error::other)), LinesCodec::new());
        Ok(lines.filter_map(|line| async { line.ok() }).boxed())
    }
}

fn url(name: &str) -> String {
    format!("http://hubcap/api/{name}")
}

async fn send(request: RequestBuilder) -> Outcome<Response> {
    let response = request.send().await.map_err(unreachable)?;
    match response.status() {
        StatusCode::OK => Ok(response),
        StatusCode::BAD_REQUEST => Err(Failure::Usage(response.text().await.map_err(unreachable)?)),
        _ => Err(Failure::Running(response.text().await.map_err(unreachable)?)),
    }
}

async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Outcome<T> {
    send(request).await?.json().await.map_err(unreachable)
}

fn unreachable(error: reqwest::Error) -> Failure {
    Failure::Running(format!(
        "the running process did not answer: {}",
        hubcap_host::net::describe(&error.without_url())
    ))
}
