//! Keeps requests under a quota that the service counts per second.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct RateLimit(Arc<Semaphore>);

/// Drop it when the reply has come.
pub(crate) struct Permit {
    _answered: oneshot::Sender<()>,
}

impl RateLimit {
    pub fn per_second(requests: usize) -> Self {
        Self(Arc::new(Semaphore::new(requests)))
    }

    /// A permit comes back a second after its reply, since the hub counts a request when it arrives.
    /// A request with no reply keeps it for two.
    pub async fn acquire(&self) -> Permit {
        let permit = self.0.clone().acquire_owned().await;
        let (_answered, answer) = oneshot::channel();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(SECOND, answer).await;
            tokio::time::sleep(SECOND).await;
            drop(permit);
        });
        Permit { _answered }
    }
}
