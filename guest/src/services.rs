//! Asks the host, and keeps a failure that is no fault of the record's.

use std::cell::RefCell;
use std::rc::Rc;

use crate::contract::{Error, Services};

/// The host's services. An expression can catch what they throw, so their failures are kept here.
pub struct Outside {
    services: Box<dyn Services>,
    failure: RefCell<Option<Error>>,
}

impl Outside {
    pub fn new(services: impl Services + 'static) -> Rc<Self> {
        Rc::new(Self { services: Box::new(services), failure: RefCell::default() })
    }

    /// Makes a call. A failure other than `invalid` also fails the next [`check`](Self::check).
    pub fn ask<T>(&self, call: impl FnOnce(&dyn Services) -> Result<T, Error>) -> Result<T, String> {
        call(&*self.services).map_err(|error| match error {
            Error::Invalid(problem) => problem,
            other => {
                self.failure.replace(Some(other));
                "the host failed".into()
            }
        })
    }

    /// Takes the failure that must end the running call.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)
    }
}
