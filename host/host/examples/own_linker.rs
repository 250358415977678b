//! Adds Hubcap's imports to a runtime's own `Linker`, and sends an event through the component.
//!
//! Run it in a folder with the `hubcap.toml` and `policy.toml` that docs/embedding.md shows.

use hubcap_host::bindings::Connector;
use hubcap_host::bindings::sending::{CallForm, Calls};
use hubcap_host::bindings::types::Span;
use hubcap_host::{Config, Host, Hubcap, HubcapCtx, Policy};
use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Engine, Store, StoreLimits, StoreLimitsBuilder, ensure, format_err};

struct State {
    hubcap: HubcapCtx,
    table: ResourceTable,
    limits: StoreLimits,
}

#[tokio::main]
async fn main() -> wasmtime::Result<()> {
    let engine = Engine::default();
    let mut linker = Linker::new(&engine);
    hubcap_host::add_to_linker(&mut linker, |state: &mut State| {
        Hubcap::new(&mut state.hubcap, &mut state.table)
    })?;

    let (config, policy) = (Config::from_file("hubcap.toml")?, Policy::from_file("policy.toml")?);
    let (hubcap, settings) = HubcapCtx::builder(config, policy).build()?;
    // The store is yours, so its memory and time are yours to limit.
    let limits = StoreLimitsBuilder::new().memory_size(128 << 20).build();
    let mut store = Store::new(&engine, State { hubcap, table: ResourceTable::new(), limits });
    store.limiter(|state| &mut state.limits);

    let component = Component::new(&engine, Host::EMBEDDED_CONNECTOR)?;
    let instance = Connector::instantiate_async(&mut store, &component, &linker).await?;
    instance
        .hubcap_connector_lifecycle()
        .call_configure(&mut store, &settings)
        .await?
        .map_err(|problems| format_err!("{problems:?}"))?;

    let data = br#"{"machineId": "pump-1", "temperature": 62.5}"#.to_vec();
    let spans = vec![Span { start: 0, length: data.len() as u32 }];
    let calls = Calls { form: CallForm::Parameters, data, spans, text_parameters: Vec::new() };
    let rejections = instance.hubcap_connector_sending().call_send(&mut store, "telemetry", &calls).await??;
    ensure!(rejections.is_empty(), "{rejections:?}");

    // Nothing leaves until the call has succeeded and you flush.
    for report in store.data_mut().hubcap.flush().await? {
        ensure!(report.failures.is_empty(), "{:?}", report.failures);
        println!("sent {}", report.sent);
    }
    Ok(())
}
