//! What any function can be told to do.

use std::hint::black_box;

use serde_json::json;
use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, OutgoingRequest, Scheme};
use wasip2::sockets::network::IpAddressFamily;

use crate::hubcap::connector::amqp::{Connection, OutgoingEvent};
use crate::hubcap::connector::types::{Error, Span};
use crate::hubcap::connector::{checkpoints, log, management};

const MIB: usize = 1 << 20;
const HOUR_IN_NANOSECONDS: u64 = 3600 * 1_000_000_000;

/// Obeys an order. Returns what it found out, as JSON.
pub fn make(word: &str, argument: &str) -> Result<String, Error> {
    match word {
        "" => {}
        "trap" => panic!("told to trap"),
        "spin" => repeat(|| black_box(())),
        "recurse" => drop(black_box(recurse(0))),
        "grow" => repeat(leak),
        "leak" => leak(),
        "flood" => repeat(|| log::write(log::Level::Debug, "")),
        "hoard" => repeat(|| std::mem::forget(Connection::open(argument))),
        "send-forever" => loop {
            send(argument, 0, &"x".repeat(1000))?;
        },
        "sleep" => wasip2::clocks::monotonic_clock::subscribe_duration(HOUR_IN_NANOSECONDS).block(),
        "naps" => (0..argument.parse().unwrap())
            .for_each(|_| wasip2::clocks::monotonic_clock::subscribe_duration(12_000_000).block()),
        "fetch" => return Ok(json!(fetch(argument).unwrap_or_else(|code| format!("{code:?}"))).to_string()),
        "look-around" => return Ok(look_around()),
        "retry" => return Err(Error::Retry("told to retry".into())),
        "shout" => return Err(Error::Refused("\x1b[2J\n".repeat(100_000))),
        "send" => send(argument, 0, "smuggled")?,
        "send-bad-range" => send_span(argument, 0, b"", u16::MAX.into())?,
        "fail-if-told" => assert_eq!(fetch(argument).unwrap(), "204", "told not to start"),
        "query" => return Ok(json!(Connection::open(argument)?.partitions()?.name).to_string()),
        "groups" => drop(management::list_consumer_groups(argument)?),
        "commit" => checkpoints::commit(0)?,
        unknown => return Err(Error::Invalid(format!("there is no order {unknown}"))),
    }
    Ok("null".into())
}

pub fn send(connection: &str, origin: u32, body: &str) -> Result<(), Error> {
    send_span(connection, origin, body.as_bytes(), body.len() as u32)
}

fn send_span(connection: &str, origin: u32, data: &[u8], length: u32) -> Result<(), Error> {
    let (body, absent) = (Span { start: 0, length }, crate::ABSENT);
    let event = OutgoingEvent { origin, body, partition_key: absent, partition_id: absent, metadata: absent };
    Connection::open(connection)?.send(data, &[event])
}

fn repeat(step: impl Fn()) {
    loop {
        step();
    }
}

fn leak() {
    std::mem::forget(black_box(vec![1_u8; MIB]));
}

/// It keeps nothing in linear memory, so it is the host's stack that fills.
fn recurse(depth: u32) -> u32 {
    static AGAIN: std::sync::Mutex<fn(u32) -> u32> = std::sync::Mutex::new(recurse);
    #[inline(never)]
    fn again() -> fn(u32) -> u32 {
        *black_box(&AGAIN).lock().unwrap()
    }
    again()(depth + 1).rotate_left(depth)
}

fn fetch(authority: &str) -> Result<String, outgoing_handler::ErrorCode> {
    let request = OutgoingRequest::new(Fields::new());
    request.set_scheme(Some(&Scheme::Http)).unwrap();
    request.set_authority(Some(authority)).unwrap();
    request.set_path_with_query(Some("/")).unwrap();
    let response = outgoing_handler::handle(request, None)?;
    response.subscribe().block();
    Ok(response.get().unwrap().unwrap()?.status().to_string())
}

fn look_around() -> String {
    let network = wasip2::sockets::instance_network::instance_network();
    let found = json!({
        "variables": wasip2::cli::environment::get_environment().len(),
        "arguments": wasip2::cli::environment::get_arguments().len(),
        "folders": wasip2::filesystem::preopens::get_directories().len(),
        "tcp": wasip2::sockets::tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).is_ok(),
        "udp": wasip2::sockets::udp_create_socket::create_udp_socket(IpAddressFamily::Ipv4).is_ok(),
        "names": wasip2::sockets::ip_name_lookup::resolve_addresses(&network, "localhost").is_ok(),
    });
    found.to_string()
}
