//! `hubcap demo`

use std::collections::HashSet;
use std::io::BufRead;
use std::path::Path;
use std::time::Duration;

use hubcap_emulator::Emulator;
use hubcap_host::{Calls, Connector};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::{Demo, Global, Run};
use crate::control::Running;
use crate::failure::{Failure, Outcome};
use crate::listen::Listener;
use crate::{output, signals};

const CONFIGURATION: &str = include_str!("demo.toml");
const MACHINES: u64 = 8;
const READINGS_PER_BURST: u64 = 200;
const BURST_INTERVAL: Duration = Duration::from_millis(20);
/// The load runs for this long on each side of the swap.
const STEADY: Duration = Duration::from_millis(600);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(global: &Global, args: &Demo) -> Outcome {
    let (stop, hangups) = (signals::stop_request()?, signal(SignalKind::hangup())?);
    let emulator = Emulator::builder()
        .hub("readings", 4)
        .retain_bytes(128 << 20)
        .start()
        .await
        .map_err(Failure::running)?;
    output::line(format_args!("1. Started a local hub with 4 partitions on 127.0.0.1:{}.", emulator.port()))?;

    let folder = tempfile::Builder::new().prefix("hubcap-demo-").tempdir()?;
    let config = folder.path().join("hubcap.toml");
    let connection = format!("[connections.plant]\nconnection_string = {:?}", emulator.connection_string());
    std::fs::write(&config, CONFIGURATION.replacen("[connections.plant]", &connection, 1))?;
    let global = Global { config: Some(config), component: global.component.clone(), ..Global::default() };
    let running = Running::start(&global, &Run::default()).await?;
    output::line(
        "2. Started a pipeline in the sandbox. It adds a field, archives each reading and routes hot ones.",
    )?;

    let console = args.console.then(|| Listener::bind(([127, 0, 0, 1], 0).into())).transpose()?;
    console.iter().try_for_each(|console| output::line(format_args!("   Console: {}", console.link())))?;
    let _server = console.map(|console| console.serve(&running));

    // The pipeline stops only once it has caught up with the last reading.
    let caught_up = CancellationToken::new();
    let show = async {
        let _stop_afterwards = caught_up.clone().drop_guard();
        exercise(&running, args.console, &stop).await
    };
    let (sent, served) = tokio::join!(show, super::run::serve(&running, hangups, &caught_up));
    served?;
    verify(folder.path(), sent?)
}

/// Sends readings before, during and after a swap, and returns how many.
async fn exercise(running: &Running, keeps_running: bool, stop: &CancellationToken) -> Outcome<u64> {
    let (connector, enough) = (running.runner.connector(), stop.child_token());
    let swap = async {
        let _end_of_load = enough.clone().drop_guard();
        output::line(format_args!(
            "3. Sending telemetry from {MACHINES} machines over AMQP, through a template."
        ))?;
        tokio::time::sleep(STEADY).await;
        swap_in_a_new_build(connector).await?;
        tokio::time::sleep(STEADY).await;
        if keeps_running {
            output::line("   Ctrl-C stops the demo and counts what arrived.")?;
            stop.cancelled().await;
        }
        Outcome::Ok(())
    };
    let (sent, ()) = tokio::try_join!(send_readings(connector, &enough), swap)?;
    let delivered = || running.runner.status().iter().map(|status| status.totals.events_done).sum::<u64>();
    let catch_up = async {
        while delivered() < sent {
            tokio::time::sleep(BURST_INTERVAL).await;
        }
    };
    let _ = tokio::time::timeout(CATCH_UP_TIMEOUT, catch_up).await;
    Ok(sent)
}

async fn send_readings(connector: &Connector, enough: &CancellationToken) -> Outcome<u64> {
    let (mut sender, mut sent) = (connector.sender("telemetry")?, 0);
    while enough.run_until_cancelled(tokio::time::sleep(BURST_INTERVAL)).await.is_some() {
        let mut calls = Calls::parameters();
        // A slow swell, so that the console's charts have something to show.
        let burst = READINGS_PER_BURST / 2 + (sent / 1000) % READINGS_PER_BURST;
        for id in sent..sent + burst {
            let temperature = (400 + id * 37 % 600) as f64 / 10.0;
            calls.push(json!({ "id": id, "machineId": format!("pump-{}", id % MACHINES), "temperature": temperature }).to_string());
        }
        sent += sender.submit(calls).await?.await.complete()?.sent as u64;
    }
    Ok(sent)
}

/// The same connector with one more custom section, which makes it another component to compile.
async fn swap_in_a_new_build(connector: &Connector) -> Outcome {
    let old = connector.components().0;
    let new = connector.host().compile([old.bytes(), b"\x00\x05\x04demo"].concat()).await?;
    connector.swap(new.clone()).await?;
    let (old, new) = (&old.info().digest, &new.info().digest);
    Ok(output::line(format_args!("4. Swapped the connector under load, from {old:.12} to {new:.12}."))?)
}

fn verify(folder: &Path, sent: u64) -> Outcome {
    let lines =
        |name: &str| std::fs::File::open(folder.join(name)).map(|file| std::io::BufReader::new(file).lines());
    let (mut ids, mut records, mut last) = (HashSet::new(), 0, String::new());
    for line in lines("readings.jsonl")? {
        last = line?;
        let record: Value = serde_json::from_str(&last).map_err(Failure::running)?;
        ids.extend(record.pointer("/body/id").and_then(Value::as_u64).filter(|id| *id < sent));
        records += 1;
    }
    let (delivered, alerts) = (ids.len() as u64, lines("alerts.jsonl")?.count());
    let repeated = records - delivered;
    output::line(format_args!(
        "5. Read the archive back: {records} records, {repeated} repeated, {alerts} also routed. The last:\n   {last}"
    ))?;
    output::line(format_args!("sent {sent}, delivered {delivered}, lost {}", sent - delivered))?;
    if delivered == sent { Ok(()) } else { Err(Failure::running("events were lost")) }
}
