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

/// The limit of the Standard tier, for a server that names none.
const USUAL_LIMIT: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct SenderLinks(HashMap<String, Arc<SenderLink>>);

pub(super) struct SenderLink {
    pub sender: Mutex<Sender>,
    pub limit: usize,
    address: String,
    /// Its own, because a refused attach can leave a session of the library unusable.
    _session: SessionHandle<()>,
}

impl SenderLink {
    /// The hub detaches idle links, and nobody is listening when it does.
    fn is_detached(&self) -> bool {
        self.sender.try_lock().is_ok_and(|mut sender| sender.on_detach().now_or_never().is_some())
    }
}

impl Client {
    pub(super) async fn sender_link(
        &self,
        connection: &Connection,
        partition: Option<&str>,
    ) -> Result<Arc<SenderLink>, Error> {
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
        let mut senders = connection.senders.lock().await;
        if let Some(link) = senders.0.get(&address).filter(|link| !link.is_detached()) {
            return Ok(link.clone());
        }
        senders.0.remove(&address);
        let audience = self.options().audience(&address);
        let attach = async {
            connection.tokens.ensure(&audience).await?;
            let mut session = connection.begin_session().await?;
            let builder = Sender::builder()
                .name(uuid::Uuid::new_v4().to_string())
                .target(address.as_str())
                .sender_settle_mode(SenderSettleMode::Unsettled);
            Ok((builder.attach(&mut session).await?, session))
        };
        let (sender, session) = connection
            .authorized(&audience, attach)
            .await
            .map_err(|error| self.name_the_entity(error, partition))?;
        let limit =
            sender.max_message_size().and_then(|limit| usize::try_from(limit).ok()).unwrap_or(USUAL_LIMIT);
        let link = Arc::new(SenderLink {
            sender: sender.into(),
            limit,
            address: address.clone(),
            _session: session,
        });
        senders.0.insert(address, link.clone());
        Ok(link)
    }

    /// Makes the next send open a new link with a new token, unless another send already has.
    pub(super) async fn retire(&self, connection: &Connection, link: &Arc<SenderLink>) {
        let mut senders = connection.senders.lock().await;
        if senders.0.get(&link.address).is_some_and(|current| Arc::ptr_eq(current, link)) {
            senders.0.remove(&link.address);
            connection.tokens.forget(&self.options().audience(&link.address));
        }
    }
}
