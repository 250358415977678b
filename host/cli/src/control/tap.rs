//! A live sample of records. It shapes copies of events that were read anyway, so it opens no
//! receiver and holds up no partition.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use hubcap_host::settings::{Common, Consume, Function};
use hubcap_host::{Config, Connector, Format, Sample, Source};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;

use super::Running;

/// A `consume` function with no steps, which shows events as they were read.
const RAW_READER: &str = "(tap)";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TapRequest {
    pub pipeline: Option<String>,
    #[serde(default)]
    pub before: bool,
    #[serde(default = "usual_count")]
    pub max_events: usize,
}

fn usual_count() -> usize {
    100
}

pub(super) fn with_raw_reader(mut config: Config) -> Config {
    if let Some(label) = config.connection_labels().first() {
        let common = Common { connection: Some((*label).to_owned()), ..Common::default() };
        config.set_function(RAW_READER, &Function::Consume(Consume { common, ..Consume::default() }));
    }
    config
}

pub(super) async fn stream(
    State(running): State<Arc<Running>>,
    Query(request): Query<TapRequest>,
) -> impl IntoResponse {
    let (connector, wanted) = (running.runner.connector().clone(), request.max_events);
    let batches = stream::unfold(
        (connector.samples(), connector, request),
        |(mut samples, connector, request)| async {
            let lines = match samples.recv().await {
                Ok(sample) => lines(&connector, &sample, &request).await.unwrap_or_default(),
                Err(RecvError::Lagged(_)) => Vec::new(),
                Err(RecvError::Closed) => return None,
            };
            Some((stream::iter(lines), (samples, connector, request)))
        },
    );
    let body = Body::from_stream(batches.flatten().take(wanted).map(Ok::<_, Infallible>));
    ([(CONTENT_TYPE, "application/x-ndjson")], body)
}

async fn lines(connector: &Connector, sample: &Sample, request: &TapRequest) -> Option<Vec<Vec<u8>>> {
    if request
        .pipeline
        .as_ref()
        .is_some_and(|name| name != sample.source.name() && *name != sample.source.id())
    {
        return None;
    }
    let settings = connector.settings();
    let function = if request.before { RAW_READER } else { sample.source.function(&settings).ok()? };
    let source = Source::Function(function.to_owned(), Format::Envelope);
    let source = sample
        .source
        .hub()
        .map_or_else(|| source.clone(), |hub| Source::Hub(source.clone().into(), hub.into()));
    let parts = connector.preview(&source, &sample.partition, &sample.events).await.ok()?;
    Some(
        parts
            .outputs
            .iter()
            .flat_map(|output| output.records.iter())
            .map(|(_, record)| record.to_vec())
            .collect(),
    )
}
