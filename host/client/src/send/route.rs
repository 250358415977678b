//! Where events go: to any partition, to that of a key, or to one that is named.

use std::borrow::Borrow;
use std::sync::Arc;

use super::OutgoingEvent;

const KEY: u8 = b'k';
const PARTITION: u8 = b'p';

/// A tag and a name in one string, so that an event's route can be looked up without allocating.
/// An empty key means any partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Route(Arc<[u8]>);

impl Route {
    /// Replaces `spelling` with that of the route of `event`.
    pub fn spell(event: &OutgoingEvent<'_>, spelling: &mut Vec<u8>) {
        let (tag, name) =
            if event.partition.is_empty() { (KEY, event.key) } else { (PARTITION, event.partition) };
        spelling.clear();
        spelling.push(tag);
        spelling.extend_from_slice(name);
    }

    pub fn spelled(spelling: &[u8]) -> Self {
        Self(spelling.into())
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.0.strip_prefix(&[KEY]).filter(|key| !key.is_empty())
    }

    pub fn partition_id(&self) -> Option<&str> {
        str::from_utf8(self.0.strip_prefix(&[PARTITION])?).ok()
    }

    pub fn is_any(&self) -> bool {
        *self.0 == [KEY]
    }
}

impl Borrow<[u8]> for Route {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}
