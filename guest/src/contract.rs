//! The types of the WIT, and its imports as a trait.

#[allow(unsafe_code, missing_docs, clippy::all, clippy::restriction, reason = "generated")]
pub(crate) mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "connector", pub_export_macro: true, additional_derives: [PartialEq] });
}

pub use bindings::exports::hubcap::connector::consuming::{
    BodyFormat, BodyKind, Event, Selection, Shaped, ShapedRecord, Verdict,
};
pub use bindings::exports::hubcap::connector::lifecycle::{
    Configured, Description, Diagnostic, Function, FunctionInfo, Parameter, Pipeline, Settings, Target,
    Templates,
};
pub use bindings::exports::hubcap::connector::sending::{CallForm, Calls};
pub use bindings::hubcap::connector::amqp::OutgoingEvent;
pub use bindings::hubcap::connector::types::{ConsumerGroup, Error, Hub, Partition, Rejection, Source, Span};

/// The arguments of `consume`, other than the source.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the WIT describes each")]
pub struct Batch {
    pub event_hub: String,
    pub partition_id: String,
    pub data: Vec<u8>,
    pub events: Vec<Event>,
    pub needs_bodies: bool,
    pub only_records: Vec<u32>,
}

impl Span {
    /// Stands for a part that is absent.
    pub const EMPTY: Self = Self { start: 0, length: 0 };

    /// From `start` to the end of `data`.
    #[inline]
    pub fn since(data: &[u8], start: usize) -> Self {
        Self { start: start as u32, length: data.len().saturating_sub(start) as u32 }
    }

    /// Appends `bytes` to `data` and says where they went.
    #[inline]
    pub fn append(data: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let start = data.len();
        hubcap_json::bytes::make_room(data, bytes.len());
        data.extend_from_slice(bytes);
        Self::since(data, start)
    }

    /// The bytes, or `None` if the range leaves `data`.
    #[inline]
    pub fn get(self, data: &[u8]) -> Option<&[u8]> {
        hubcap_json::Span { start: self.start, len: self.length }.get(data)
    }

    /// The bytes of a range that is known to be good.
    #[inline]
    pub fn of(self, data: &[u8]) -> &[u8] {
        self.get(data).unwrap_or_default()
    }
}

impl Rejection {
    /// Every reason in this connector puts what it quotes of an input after a colon.
    #[cold]
    pub(crate) fn of(index: u32, reason: &str) -> Self {
        let (summary, detail) =
            reason.split_once(": ").map_or((reason, None), |(summary, detail)| (summary, Some(detail)));
        Self {
            index,
            record_index: None,
            destination: None,
            summary: summary.into(),
            detail: detail.map(Into::into),
        }
    }
}

/// What the connector asks of its host. `connection` is a key under `connections`.
pub trait Host {
    /// Sends these events once the running call has returned well.
    fn send(&mut self, connection: &str, data: &[u8], events: &[OutgoingEvent]) -> Result<(), Error>;
    /// Reads the hub's partitions.
    fn partitions(&mut self, connection: &str) -> Result<Hub, Error>;
    /// Lists the hub's consumer groups.
    fn consumer_groups(&mut self, connection: &str) -> Result<Vec<ConsumerGroup>, Error>;
    /// Moves the checkpoint to this event once the batch is delivered.
    fn commit(&mut self, sequence_number: i64) -> Result<(), Error>;
}

/// What the connector asks of its host in the middle of a record.
pub trait Services {
    /// The HMAC-SHA-256 of `data` under the key with this name.
    fn hmac(&self, key: &str, data: &[u8]) -> Result<Vec<u8>, Error>;
    /// The JSON of a table's row.
    fn lookup(&self, table: &str, key: &[u8]) -> Result<Option<Vec<u8>>, Error>;
    /// The text of a schema in the registry of a consume function.
    fn schema(&self, function: &str, id: &str) -> Result<Option<String>, Error>;
}
