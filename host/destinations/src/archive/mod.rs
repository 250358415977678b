//! The `archive` destination. Each partition streams its records into objects that no reader sees,
//! and then finishes all of those in one commit.

mod blobs;
mod compress;
mod folder;
mod objects;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use hubcap_error::Error;
use hubcap_processor::{Commit, Delivery, Destination, Stream, Writer, seconds};
use hubcap_settings::Archive as Settings;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::blobs::Blobs;
use self::compress::Compressors;
use self::folder::Folder;
use self::objects::OpenObjects;
use crate::Environment;

const DEFAULT_OBJECT_MB: u32 = 128;
const DEFAULT_WAIT_SECS: f64 = 60.0;
/// How long finishing the objects may take before health fails.
const FINISHING_TIME: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Archive(Arc<Shared>);

/// What the partitions of one archive share.
struct Shared {
    storage: Storage,
    object_bytes: u64,
    wait: Duration,
    /// The most that all partitions may buffer.
    buffer_bytes: usize,
    buffered: AtomicUsize,
    /// How many partitions have open objects.
    writing: AtomicUsize,
    compressors: Compressors,
    transfers: Semaphore,
}

enum Storage {
    Folder(Arc<Folder>),
    Blobs(Blobs),
}

/// The next bytes of an object. Storing the same part twice does no harm.
#[derive(Clone)]
struct Part {
    /// The object's path below the location. Its last segment is unique.
    path: String,
    number: u32,
    offset: u64,
    bytes: Bytes,
    /// The object appears once this is stored.
    is_last: bool,
}

enum Failure {
    /// The same part may yet be stored.
    Attempt(Error),
    /// Earlier parts are gone, so the object cannot be finished.
    Lost(Error),
}

impl Archive {
    pub fn open(settings: &Settings, environment: &Environment) -> Result<Self, Error> {
        settings.prefix().map_err(Error::invalid)?;
        // A transfer to a folder takes a thread.
        let (storage, transfers) = match settings.is_remote() {
            true => (Storage::Blobs(Blobs::open(settings, environment)?), 32),
            false => {
                (Storage::Folder(Folder::open(settings.location.as_ref(), &environment.policy)?.into()), 4)
            }
        };
        Ok(Self(Arc::new(Shared {
            storage,
            object_bytes: u64::from(settings.max_object_mb.unwrap_or(DEFAULT_OBJECT_MB)) << 20,
            wait: seconds(settings.max_wait_secs.unwrap_or(DEFAULT_WAIT_SECS)),
            buffer_bytes: environment.memory_bytes,
            buffered: AtomicUsize::new(0),
            writing: AtomicUsize::new(0),
            compressors: Compressors::new(settings.compression),
            transfers: Semaphore::new(transfers),
        })))
    }
}

impl Storage {
    async fn store(&self, part: &Part) -> Result<(), Failure> {
        match self {
            Self::Blobs(blobs) => blobs.store(part).await,
            Self::Folder(folder) => {
                let (folder, part) = (folder.clone(), part.clone());
                let stored = tokio::task::spawn_blocking(move || folder.store(&part)).await;
                stored.map_err(|error| Failure::Lost(Error::retry(error)))?
            }
        }
    }

    /// Removes what was stored of objects that will not be finished. Azure does that by itself.
    fn discard(&self, paths: Vec<String>) {
        if let (Self::Folder(folder), Ok(runtime)) = (self, tokio::runtime::Handle::try_current())
            && !paths.is_empty()
        {
            let folder = folder.clone();
            runtime.spawn_blocking(move || paths.iter().for_each(|path| folder.discard(path)));
        }
    }
}

impl Destination for Archive {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        let (shared, (queue, mut inbox)) = (self.0.clone(), mpsc::unbounded_channel());
        let worker = tokio::spawn(async move {
            while let Some(message) = inbox.recv().await {
                if let Message::Write(first) = message
                    && let Err(error) = commit_from(first, &mut inbox, &shared, &stream).await
                {
                    stream.failed(&error);
                }
            }
        });
        Box::new(Queue { queue, _worker: AbortOnDropHandle::new(worker) })
    }

    fn usual_delay(&self) -> Duration {
        self.0.wait + FINISHING_TIME
    }
}

/// Writes deliveries until their objects are full, old or flushed, and then finishes those.
async fn commit_from(
    first: Delivery,
    inbox: &mut mpsc::UnboundedReceiver<Message>,
    shared: &Shared,
    stream: &Stream,
) -> Result<(), Error> {
    let (mut objects, mut commit) = (OpenObjects::new(shared, stream), Commit::default());
    let (due, mut next) = (Instant::now() + shared.wait, Some(Message::Write(first)));
    while let Some(Message::Write(delivery)) = next.take() {
        let written = objects.write(&delivery).await;
        // Also after a failure, so that the events are read again for this destination alone.
        delivery.ack.defer(&mut commit);
        drop((delivery.events, delivery.output));
        written?;
        if !objects.should_finish() && Instant::now() < due {
            next = tokio::time::timeout_at(due, inbox.recv()).await.ok().flatten();
        }
    }
    objects.finish().await?;
    commit.confirm();
    Ok(())
}

enum Message {
    Write(Delivery),
    Flush,
}

struct Queue {
    queue: mpsc::UnboundedSender<Message>,
    _worker: AbortOnDropHandle<()>,
}

impl Writer for Queue {
    fn write(&mut self, delivery: Delivery) {
        let _ = self.queue.send(Message::Write(delivery));
    }

    fn flush(&mut self) {
        let _ = self.queue.send(Message::Flush);
    }
}
