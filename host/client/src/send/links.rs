//! The sender links of one connection: one for the hub, and one per partition that is named.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, oneshot};
use tokio_util::sync::CancellationToken;

use super::link::{Answer, Delivery, Link};
use super::pack::Request;
use crate::connection::Connection;
use crate::sessions::Session;
use crate::{Client, Error, ErrorKind};

/// By partition id, which is empty for the hub's own link. Each has its own lock, so links open side by side.
#[derive(Default)]
pub(crate) struct SenderLinks(parking_lot::Mutex<HashMap<String, Slot>>);

type Slot = Arc<Mutex<Option<Arc<SenderLink>>>>;

impl SenderLinks {
    fn slot(&self, id: &str) -> Slot {
        let mut slots = self.0.lock();
        slots.get(id).cloned().unwrap_or_else(|| slots.entry(id.to_owned()).or_default().clone())
    }
}

/// Dropping it detaches the link.
pub(super) struct SenderLink {
    pub limit: usize,
    session: Arc<Session<Link>>,
    partition: String,
    audience: String,
}

impl SenderLink {
    /// Sends `request` once, and waits for what becomes of it.
    pub async fn deliver(
        &self,
        connection: &Connection,
        request: &Request,
        abandoned: &CancellationToken,
    ) -> Answer {
        let (reply, mut answer) = oneshot::channel();
        let (message, format, abandoned) = (request.message.clone(), request.format, abandoned.clone());
        self.session.with(|link, out| link.send(Delivery { message, format, abandoned, reply }, out));
        let cause = match connection.bounded(async { (&mut answer).await.map_err(Error::interrupted) }).await
        {
            Ok(answer) => return answer,
            Err(cause) => cause,
        };
        // Only the link knows whether it had gone out.
        self.session.with(|link, out| link.stop(cause.clone(), &mut out.bytes));
        answer.try_recv().unwrap_or(Answer::Lost { cause, went_out: true })
    }

    /// The hub detaches idle links.
    fn is_detached(&self) -> bool {
        self.session.with(|link, _| link.is_detached())
    }
}

impl Drop for SenderLink {
    fn drop(&mut self) {
        self.session.with(|link, out| link.stop(Error::interrupted("the link was closed"), &mut out.bytes));
    }
}

impl Client {
    pub(super) async fn sender_link(
        &self,
        connection: &Connection,
        partition: Option<&str>,
    ) -> Result<Arc<SenderLink>, Error> {
        let id = partition.unwrap_or_default();
        let mut slot = connection.senders.slot(id).lock_owned().await;
        if let Some(link) = slot.as_ref().filter(|link| !link.is_detached()) {
            return Ok(link.clone());
        }
        *slot = None;
        // Boxed, since every request would otherwise carry the room for it.
        let attached = Box::pin(self.attach_sender(connection, partition)).await;
        // Ids come from users' data, so wrong ones must not pile up.
        if attached.as_ref().is_err_and(|error| error.kind == ErrorKind::NoSuchPartition) {
            connection.senders.0.lock().remove(id);
        }
        Ok(slot.insert(Arc::new(attached?)).clone())
    }

    async fn attach_sender(
        &self,
        connection: &Connection,
        partition: Option<&str>,
    ) -> Result<SenderLink, Error> {
        let hub = &self.options().hub;
        let address = match partition {
            None => hub.clone(),
            Some(id)
                if id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') && id.len() < 64 =>
            {
                format!("{hub}/Partitions/{id}")
            }
            Some(id) => {
                return Err(Error::new(
                    ErrorKind::NoSuchPartition,
                    format!("hub '{hub}' has no partition {id:?}"),
                ));
            }
        };
        let audience = self.options().audience(&address);
        let attach = async {
            connection.tokens.ensure(&audience).await?;
            let frame_bytes = connection.sessions.hub_frame_bytes();
            let session = connection.sessions.begin(|channel, out| Link::open(channel, &address, out))?;
            session.with(|link, _| link.frame_bytes = frame_bytes);
            let partition = partition.unwrap_or_default().to_owned();
            let mut link = SenderLink { limit: 0, session, partition, audience: audience.clone() };
            link.limit = link.session.wait(|link| link.attached()).await?;
            Ok(link)
        };
        connection.authorized(&audience, attach).await.map_err(|error| self.name_the_entity(error, partition))
    }
}

impl Connection {
    /// Makes the next send open a new link with a new token, unless another send already has.
    pub(super) async fn retire(&self, link: &Arc<SenderLink>) {
        let mut slot = self.senders.slot(&link.partition).lock_owned().await;
        if slot.take_if(|current| Arc::ptr_eq(current, link)).is_some() {
            self.tokens.forget(&link.audience);
        }
    }
}
