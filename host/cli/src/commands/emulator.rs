//! `hubcap emulator`

use std::time::Duration;

use hubcap_emulator::Emulator;

use crate::failure::{Failure, Outcome};
use crate::{args, logging, output, signals};

pub async fn run(args: args::Emulator) -> Outcome {
    let stop = signals::stop_request()?;
    let builder = Emulator::builder()
        .port(args.port)
        .ack_delay(Duration::from_millis(args.ack_delay_ms.into()))
        .round_trip(Duration::from_millis(args.round_trip_ms.into()))
        .retain_bytes((args.retention_mb as usize) << 20);
    let builder =
        args.throughput_units.into_iter().fold(builder, |builder, units| builder.throughput_units(units));
    let builder =
        args.hub.into_iter().fold(builder, |builder, (name, partitions)| builder.hub(name, partitions));
    let emulator = args.group.into_iter().fold(builder, |builder, group| builder.group(group)).start().await;
    let emulator = emulator.map_err(Failure::usage)?;
    if let Some(path) = &args.ca_out {
        std::fs::write(path, emulator.ca_pem())
            .map_err(|error| Failure::Usage(format!("{}: {error}", path.display())))?;
    }
    output::line(if args.tls { emulator.tls_connection_string() } else { emulator.connection_string() })?;
    logging::say(format_args!(
        "Serving on 127.0.0.1:{}. Events are kept in memory. Ctrl-C stops it.",
        emulator.port()
    ));
    stop.cancelled().await;
    emulator.stop().await;
    Ok(())
}
