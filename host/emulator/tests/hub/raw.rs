//! A client that sends exactly the frames that a test gives it, encoded and decoded by `serde_amqp`.

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Source, Target};
use fe2o3_amqp_types::performatives::{Attach, Begin, Flow, Open, Performative};
use hubcap_amqp::{Reader, frame};
use hubcap_emulator::Emulator;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::soon;

pub const FRAME_SIZE: usize = 512;

pub fn encode(performative: Performative, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    frame::write(&mut out, frame::AMQP, 0, |out| {
        out.extend(serde_amqp::to_vec(&performative).unwrap());
        out.extend(payload);
    });
    out
}

/// SASL PLAIN, `open` and `begin`, with no room yet in the session window.
pub fn greeting(emulator: &Emulator, idle_time_out: Option<u32>) -> Vec<u8> {
    let mut out = frame::SASL_HEADER.to_vec();
    frame::write(&mut out, frame::SASL, 0, |out| {
        let response = format!("\0{}\0{}", Emulator::KEY_NAME, emulator.key()).into_bytes();
        let init = fe2o3_amqp_types::sasl::SaslInit {
            mechanism: "PLAIN".into(),
            initial_response: Some(response.into()),
            hostname: None,
        };
        out.extend(serde_amqp::to_vec(&init).unwrap());
    });
    out.extend(frame::AMQP_HEADER);
    let open = Open {
        container_id: "raw".into(),
        hostname: None,
        max_frame_size: (FRAME_SIZE as u32).into(),
        channel_max: Default::default(),
        idle_time_out,
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    };
    let begin = Begin {
        remote_channel: None,
        next_outgoing_id: 0,
        incoming_window: 0,
        outgoing_window: 100,
        handle_max: Default::default(),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    };
    [out, encode(Performative::Open(open), &[]), encode(Performative::Begin(begin), &[])].concat()
}

pub fn attach(handle: u32, role: Role, address: &str) -> Vec<u8> {
    let attach = Attach {
        name: format!("raw-{handle}"),
        handle: handle.into(),
        role,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: Some(Source::builder().address(address).build().into()),
        target: Some(Box::new(Target::builder().address(address).build().into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: Some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    };
    encode(Performative::Attach(attach), &[])
}

pub fn session_flow(next_incoming_id: u32, incoming_window: u32) -> Flow {
    Flow {
        next_incoming_id: Some(next_incoming_id),
        incoming_window,
        next_outgoing_id: 0,
        outgoing_window: 100,
        handle: None,
        delivery_count: None,
        link_credit: None,
        available: None,
        drain: false,
        echo: false,
        properties: None,
    }
}

pub fn link_flow(session: Flow, handle: u32, delivery_count: u32, credit: u32) -> Flow {
    Flow {
        handle: Some(handle.into()),
        delivery_count: Some(delivery_count),
        link_credit: Some(credit),
        ..session
    }
}

pub struct Raw(pub BufReader<TcpStream>);

impl Raw {
    pub async fn connect(emulator: &Emulator) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", emulator.port())).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    /// Has a session, with the hub's answers read.
    pub async fn begin(emulator: &Emulator, idle_time_out: Option<u32>) -> Self {
        let mut raw = Self::connect(emulator).await;
        raw.send(&greeting(emulator, idle_time_out)).await;
        for _headers_sasl_and_open in 0..5 {
            raw.body().await;
        }
        while !matches!(raw.next().await.0, Performative::Begin(_)) {}
        raw
    }

    /// Attaches to a partition with its number as the handle.
    pub async fn read_partition(&mut self, partition: u32) {
        self.send(&attach(
            partition,
            Role::Receiver,
            &format!("hub/ConsumerGroups/g/Partitions/{partition}"),
        ))
        .await;
        assert!(matches!(self.next().await.0, Performative::Attach(attach) if attach.source.is_some()));
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    pub async fn flow(&mut self, flow: Flow) {
        self.send(&encode(Performative::Flow(flow), &[])).await;
    }

    /// What follows the next frame header; nothing for a heartbeat or a protocol header.
    pub async fn body(&mut self) -> Vec<u8> {
        let header = soon(self.0.read_u64()).await.unwrap();
        let size = if header.to_be_bytes().starts_with(b"AMQP") { 8 } else { (header >> 32) as usize };
        assert!(size <= FRAME_SIZE, "a frame of {size} bytes");
        let mut body = vec![0; size - 8];
        soon(self.0.read_exact(&mut body)).await.unwrap();
        body
    }

    /// The next performative, which must have all of its fields, and its payload.
    pub async fn next(&mut self) -> (Performative, Vec<u8>) {
        let mut body = self.body().await;
        while body.is_empty() {
            body = self.body().await;
        }
        let mut reader = Reader::new(&body);
        let full_length = [10, 8, 14, 11, 11, 6, 3, 1, 1][reader.descriptor().unwrap() as usize - 0x10];
        assert_eq!(reader.list().unwrap().remaining(), full_length);
        (serde_amqp::from_slice(&body).unwrap(), reader.rest().to_vec())
    }
}
