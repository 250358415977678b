//! Exports spans over OTLP, as the standard `OTEL_*` variables say.

use axum::body::Bytes;
use axum::http::{Request, Response};
use hubcap_host::net::Network;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::failure::{Failure, Outcome};

pub struct Traces(Option<SdkTracerProvider>);

impl Traces {
    /// Off unless an endpoint or the exporter is named, so that nothing is sent anywhere by default.
    pub fn from_environment() -> Outcome<Self> {
        let exporter = variable("OTEL_TRACES_EXPORTER");
        let is_wanted =
            exporter.as_deref().map_or_else(|| otlp_variable("ENDPOINT").is_some(), |name| name == "otlp");
        if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
            return Ok(Self(None));
        }
        let protocol = match otlp_variable("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            // A cluster may set this for every pod, and that must not keep a pipeline from starting.
            Some(other) => {
                tracing::warn!(
                    "no spans are exported: the OTLP protocol must be http/protobuf or http/json, not {other}"
                );
                return Ok(Self(None));
            }
        };
        let client =
            OnRuntime { client: Network::default().http()?, runtime: tokio::runtime::Handle::current() };
        let exporter =
            SpanExporter::builder().with_http().with_protocol(protocol).with_http_client(client).build();
        let exporter =
            exporter.map_err(|_| Failure::usage("the OTEL_EXPORTER_OTLP_* variables are not valid"))?;
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|attributes| attributes.contains("service.name="));
        let resource =
            if is_named { Resource::builder() } else { Resource::builder().with_service_name("hubcap") };
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_resource(resource.build())
            .build();
        opentelemetry::global::set_tracer_provider(provider.clone());
        Ok(Self(Some(provider)))
    }

    pub async fn flush(self) {
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.shutdown()).await;
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn otlp_variable(suffix: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
}

/// The exporter has a thread of its own, and the HTTP client needs the runtime's.
#[derive(Debug)]
struct OnRuntime {
    client: reqwest::Client,
    runtime: tokio::runtime::Handle,
}

#[async_trait::async_trait]
impl HttpClient for OnRuntime {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, request) = (self.client.clone(), request.try_into()?);
        let exchange = async move {
            let response = client.execute(request).await?.error_for_status()?;
            let status = response.status();
            reqwest::Result::Ok((status, response.bytes().await?))
        };
        let (status, body) =
            self.runtime.spawn(exchange).await?.map_err(reqwest::Error::without_url).inspect_err(
                |error| {
                    tracing::warn!("spans could not be exported: {}", hubcap_host::net::describe(error));
                },
            )?;
        Ok(Response::builder().status(status).body(body)?)
    }
}
