//! What is being consumed, and in which format.

use hubcap_bindings::types;
use hubcap_error::Error;
use hubcap_records::Encoding;
use hubcap_settings::Settings;

use crate::version::unknown;

/// How records are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// A JSON line of metadata and body.
    #[default]
    Envelope,
    /// A JSON line of the body's own object and `_time`.
    Event,
    /// The body alone, as one line.
    Body,
    /// Nothing is written: read the events themselves.
    Original,
}

/// What is being consumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A pipeline, whose records go to its destinations.
    Pipeline(String),
    /// A `consume` function, whose records go to its caller.
    Function(String, Format),
    /// One of the `event_hubs` of either.
    Hub(Box<Source>, String),
}

impl Source {
    /// The pipeline's or function's name.
    pub fn name(&self) -> &str {
        match self {
            Self::Pipeline(name) | Self::Function(name, _) => name,
            Self::Hub(whole, _) => whole.name(),
        }
    }

    /// The hub, if it is one of several.
    pub fn hub(&self) -> Option<&str> {
        if let Self::Hub(_, hub) = self { Some(hub) } else { None }
    }

    /// Its name, or `NAME/HUB` if it is one of several hubs.
    pub fn id(&self) -> String {
        self.hub().map_or_else(|| self.name().to_owned(), |hub| format!("{}/{hub}", self.name()))
    }

    /// One source for each of its function's `event_hubs`, or else itself.
    pub fn by_hub(self, settings: &Settings) -> Vec<Self> {
        let function = self.function(settings).ok().and_then(|name| settings.consume(name));
        match function.and_then(|function| function.event_hubs.as_ref()).filter(|_| self.hub().is_none()) {
            Some(hubs) => hubs.iter().map(|hub| Self::Hub(self.clone().into(), hub.clone())).collect(),
            None => vec![self],
        }
    }

    /// Whether it is a pipeline, or one hub of a pipeline.
    pub fn is_pipeline(&self) -> bool {
        self.format().is_none()
    }

    /// The format that its caller takes, unless it is a pipeline.
    pub(crate) fn format(&self) -> Option<Format> {
        match self {
            Self::Pipeline(_) => None,
            Self::Function(_, format) => Some(*format),
            Self::Hub(whole, _) => whole.format(),
        }
    }

    /// The name of the `consume` function behind it.
    pub fn function<'a>(&'a self, settings: &'a Settings) -> Result<&'a str, Error> {
        match self {
            Self::Function(name, _) => Ok(name),
            Self::Hub(whole, _) => whole.function(settings),
            Self::Pipeline(name) => match settings.pipelines.get(name) {
                Some(pipeline) => Ok(&pipeline.source),
                None => Err(unknown("pipeline", name, settings.pipelines.keys())),
            },
        }
    }

    pub(crate) fn for_guest(&self) -> types::Source {
        match self {
            Self::Pipeline(name) => types::Source::Pipeline(name.clone()),
            Self::Function(name, _) => types::Source::Function(name.clone()),
            Self::Hub(whole, _) => whole.for_guest(),
        }
    }
}

impl Format {
    pub(crate) fn encoding(self) -> Encoding {
        match self {
            Self::Envelope => Encoding::Lines(hubcap_settings::Format::Envelope),
            Self::Event => Encoding::Lines(hubcap_settings::Format::Event),
            Self::Body => Encoding::Lines(hubcap_settings::Format::Body),
            Self::Original => Encoding::Original,
        }
    }
}
