//! A record on its way through the steps.

use hubcap_json::{Document, Time};

use super::parent::Parent;
use crate::contract::{BodyFormat, Event, Span};

/// An event's body, or one element of it, at some stage of shaping.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The event as it came.
    pub event: &'a Event,
    /// The buffer that the event points into.
    pub data: &'a [u8],
    /// Its metadata as `fields` left it, or no bytes if they changed none.
    pub amended: &'a [u8],
    pub body: Document<'a>,
    pub format: BodyFormat,
    /// Whether the body says anything else than the event's own does.
    pub is_reshaped: bool,
    /// Its place among its event's records, if the event was taken apart.
    pub part: Option<u32>,
    /// The object that held the array which it came from.
    pub parent: Option<&'a Parent<'a>>,
}

impl<'a> Record<'a> {
    /// The record of an event whose body has not been read.
    #[inline]
    pub fn of(event: &'a Event, data: &'a [u8]) -> Self {
        Self {
            event,
            data,
            amended: &[],
            body: Document::default(),
            format: BodyFormat::Json,
            is_reshaped: false,
            part: None,
            parent: None,
        }
    }

    /// One of the event's parts, as it came.
    #[inline]
    pub fn part(&self, span: Span) -> &'a [u8] {
        span.of(self.data)
    }

    /// The JSON of its metadata, as the steps have left it.
    #[inline]
    pub fn metadata(&self) -> &'a [u8] {
        if self.amended.is_empty() { self.part(self.event.metadata) } else { self.amended }
    }

    #[inline]
    pub fn time(&self) -> Time<'a> {
        Time::of(self.body)
    }
}
