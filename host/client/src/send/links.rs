//! The sender links of one connection: one for the hub, and one per partition that is named.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::link::{Answer, Delivery, Link};
use super::pack::Request;
use crate::connection::Connection;
use crate::sessions::Session;
use crate::{Client, Error, ErrorKind};

/// By partition id, which is empty for the hub's own link.
#[derive(Default)]
pub(crate) struct SenderLinks(HashMap<String, Arc<SenderLink>>);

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
        let (mut senders, id) = (connection.senders.lock().await, partition.unwrap_or_default());
        if let Some(link) = senders.0.get(id).filter(|link| !link.is_detached()) {
            return Ok(link.clone());
        }
        senders.0.remove(id);
        // Boxed, since every request would otherwise carry the room for it.
        let link = Arc::new(Box::pin(self.attach_sender(connection, partition)).await?);
        senders.0.insert(id.to_owned(), link.clone());
        Ok(link)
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
        let mut senders = self.senders.lock().await;
        if senders.0.get(&link.partition).is_some_and(|current| Arc::ptr_eq(current, link)) {
            senders.0.remove(&link.partition);
            self.tokens.forget(&link.audience);
        }
    }
}
