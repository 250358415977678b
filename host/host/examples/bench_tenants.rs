//! Holds 200 tenants in one process, or as many as the argument says, and reports what each costs.
//!
//! `loadedMbEach` is resident memory once a tenant is configured. `runningMbEach` is once it has a
//! connection and has consumed 100 events; that includes the hub's end, which is in this process.

mod support;

use std::time::Instant;

use hubcap_emulator::Emulator;
use hubcap_host::{Format, Host};
use serde_json::json;
use support::{Outcome, count_argument, resident_mb, spread, tenant};

const EVENTS_EACH: usize = 100;

#[tokio::main]
async fn main() -> Outcome {
    let hubs: Vec<String> = (0..count_argument(200)?).map(|number| format!("hub-{number}")).collect();
    let emulator = hubs.iter().fold(Emulator::builder(), |builder, hub| builder.hub(hub, 1)).start().await?;
    for hub in &hubs {
        for number in 0..EVENTS_EACH {
            emulator.append(hub, 0, json!({ "n": number }).to_string())?;
        }
    }
    let (host, started) = (Host::new()?, Instant::now());
    host.embedded().await?;
    let (compile_ms, shared_mb) = (started.elapsed().as_millis(), resident_mb()?);
    let mb_each = || Outcome::Ok((resident_mb()? - shared_mb) / hubs.len() as f64);

    let (mut connectors, mut load_times) = (Vec::new(), Vec::new());
    for hub in &hubs {
        let started = Instant::now();
        let (config, policy) = tenant(&emulator, hub)?;
        connectors.push(host.connector(config, policy).name(hub).load().await?);
        load_times.push(started.elapsed());
    }
    let loaded_mb = mb_each()?;

    let (mut streams, mut records) = (Vec::new(), 0);
    for connector in &connectors {
        let mut batches = connector.consume("readings", Format::Envelope).await?;
        while records < EVENTS_EACH * (streams.len() + 1) {
            let batch = batches.next().await?.ok_or("a stream ended")?;
            records += batch.records().count();
            batch.ack();
        }
        streams.push(batches);
    }
    let figures = json!({
        "tenants": streams.len(),
        "readers": emulator.readers().len(),
        "records": records,
        "compileOrCacheMs": compile_ms,
        "sharedMb": shared_mb,
        "loadMs": spread(load_times),
        "loadedMbEach": loaded_mb,
        "runningMbEach": mb_each()?,
    });
    println!("{figures:#}");
    Ok(())
}
