//! A message, and the error behind it.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

/// Why something failed. It reads as its message, which already says what its source does.
#[derive(Clone)]
pub struct Cause {
    pub(crate) message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl Cause {
    /// A cause with no source.
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), source: None }
    }

    /// A cause with the message of `source`.
    pub fn of(source: impl Error + Send + Sync + 'static) -> Self {
        Self::new(&source).with_source(source)
    }

    /// Keeps `source`, which must hold no secret.
    #[must_use]
    pub fn with_source(self, source: impl Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }
}

impl Error for Cause {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.message, f)
    }
}

impl std::ops::Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for Cause {}

/// The first `E` among `error` and its sources.
pub fn find<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    // The `source` of an I/O error skips the error that it wraps.
    let next = |error: &&'a (dyn Error + 'static)| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    };
    std::iter::successors(Some(error), next).find_map(|error| error.downcast_ref())
}
