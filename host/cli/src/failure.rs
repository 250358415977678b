//! Maps every error to an exit code, in one place.

use std::io;

use hubcap_host::{Error, Problems};

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Exit code 1.
    #[error("{0}")]
    Running(String),
    /// Exit code 2: bad usage, configuration or input, or refused by policy.
    #[error("{0}")]
    Usage(String),
    /// Whoever was reading has seen enough.
    #[error("standard output was closed")]
    StdoutClosed,
}

impl Failure {
    pub fn running(cause: impl ToString) -> Self {
        Self::Running(cause.to_string())
    }

    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    /// Rewrites the message, and keeps the exit code.
    pub fn map(self, rewrite: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Running(cause) => Self::Running(rewrite(cause)),
            Self::Usage(cause) => Self::Usage(rewrite(cause)),
            Self::StdoutClosed => self,
        }
    }

    /// Prints it, and gives the exit code.
    pub fn report(self) -> i32 {
        let code = match self {
            Self::StdoutClosed => return 0,
            Self::Running(_) => 1,
            Self::Usage(_) => 2,
        };
        crate::logging::final_error(&self);
        code
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Config(problems) => problems.into(),
            Error::Invalid(_) | Error::Denied(_) | Error::Component(_) => Self::usage(error),
            _ => Self::running(error),
        }
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        match problems.0.len() {
            1 => Self::usage(problems),
            count => Self::Usage(format!("{count} problems\n{problems}")),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::StdoutClosed } else { Self::running(error) }
    }
}
