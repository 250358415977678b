//! The sender links of one connection: one for the hub, and one per partition that is named.

use std::collections::HashMap;
use std::sync::Arc;

use fe2o3_amqp::Sender;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp_types::definitions::SenderSettleMode;
use futures_util::FutureExt;
use tokio::sync::Mutex;

use crate::connection::Connection;
use crate::{Client, Error, ErrorKind};

/// The service allows 256 handles in a session.
const LINKS_PER_SESSION: usize = 200;
/// The limit of the Standard tier, for a server that names none.
const USUAL_LIMIT: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct SenderLinks {
    sessions: HashMap<usize, SessionHandle<()>>,
    /// Each address keeps its number, and so its session, for the life of the connection.
    links: HashMap<String, (usize, Option<Arc<SenderLink>>)>,
}

pub(super) struct SenderLink {
    pub sender: Mutex<Sender>,
    pub limit: usize,
    address: String,
}

impl SenderLink {
    /// The hub detaches idle links, and nobody is listening when it does.
    fn is_detached(&self) -> bool {
        self.sender.try_lock().is_ok_and(|mut sender| sender.on_detach().now_or_never().is_some())
    }
}

impl Client {
    /// Never cancel this: an attach that is abandoned halfway breaks its session.
    pub(super) async fn sender_link(
        &self,
        connection: &Connection,
        partition: Option<&str>,
    ) -> Result<Arc<SenderLink>, Error> {
        let hub = &self.options().hub;
        let address = match partition {
            None => hub.clone(),
            Some(id) if id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') && id.len() < 64 => {
                format!("{hub}/Partitions/{id}")
            }
            Some(id) => {
                return Err(Error::new(ErrorKind::NoSuchPartition, format!("hub '{hub}' has no partition {id:?}")));
            }
        };
        let mut senders = connection.senders.lock().await;
        let number = match senders.links.get(&address) {
            Some((_, Some(link))) if !link.is_detached() => return Ok(link.clone()),
            Some((number, _)) => *number,
            None => senders.links.len(),
        };
        if let Some((_, link)) = senders.links.get_mut(&address) {
            *link = None;
        }
        let audience = self.options().audience(&address);
        let attach = async {
            connection.tokens.ensure(&audience).await?;
            let slot = number / LINKS_PER_SESSION;
            let session = match senders.sessions.remove(&slot).filter(|session| !session.is_ended()) {
                Some(session) => session,
                None => connection.begin_session().await?,
            };
            let builder = Sender::builder()
                .name(uuid::Uuid::new_v4().to_string())
                .target(address.as_str())
                .sender_settle_mode(SenderSettleMode::Unsettled);
            Ok(builder.attach(senders.sessions.entry(slot).or_insert(session)).await?)
        };
        let sender =
            connection.authorized(&audience, attach).await.map_err(|error| self.name_the_entity(error, partition))?;
        let limit = sender.max_message_size().and_then(|limit| usize::try_from(limit).ok()).unwrap_or(USUAL_LIMIT);
        let link = Arc::new(SenderLink { sender: sender.into(), limit, address: address.clone() });
        senders.links.insert(address, (number, Some(link.clone())));
        Ok(link)
    }

    /// Makes the next send open a new link with a new token, unless another send already has.
    pub(super) async fn retire(&self, connection: &Connection, link: &Arc<SenderLink>) {
        if let Some((_, current)) = connection.senders.lock().await.links.get_mut(&link.address)
            && current.take_if(|current| Arc::ptr_eq(current, link)).is_some()
        {
            connection.tokens.forget(&self.options().audience(&link.address));
        }
    }
}
