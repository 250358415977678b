//! Says exactly what was and was not sent.

use hubcap_host::Error;
use hubcap_host::client::{self, ErrorKind};
use hubcap_host::{SendOutcome, SendStatus};
use serde::Serialize;

use crate::failure::{Failure, Outcome};
use crate::{input, logging, output};

const SHOWN_FAILURES: usize = 20;

/// Every line up to `linesRead` that no failure names was sent.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub sent: usize,
    not_sent: usize,
    unknown: usize,
    resent: usize,
    failures: Vec<Stretch>,
    /// Present when the input was not read to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    lines_read: Option<u64>,
    #[serde(skip)]
    pub is_whole_input: bool,
    #[serde(skip)]
    has_lines: bool,
    #[serde(skip)]
    is_batch: bool,
    #[serde(skip)]
    is_one_partition: bool,
    #[serde(skip)]
    failure: Option<Failure>,
    #[serde(skip)]
    awaits_first_json: bool,
    #[serde(skip)]
    hint: &'static str,
}

/// Consecutive lines, or consecutive events of one line's batch, that failed alike. All count from 1.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stretch {
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_event: Option<u64>,
    outcome: &'static str,
    reason: String,
}

impl Stretch {
    fn absorb(&mut self, next: &Self) -> bool {
        let follows =
            |first: Option<u64>, last: Option<u64>, next| last.or(first).map(|last| last + 1) == next;
        match (self.event, next.event) {
            _ if (self.outcome, &self.reason) != (next.outcome, &next.reason) => return false,
            (None, None) if follows(self.line, self.last_line, next.line) => self.last_line = next.line,
            (Some(_), Some(_))
                if self.line == next.line && follows(self.event, self.last_event, next.event) =>
            {
                self.last_event = next.event;
            }
            _ => return false,
        }
        true
    }
}

impl std::fmt::Display for Stretch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (noun, first, last) in
            [("line", self.line, self.last_line), ("event", self.event, self.last_event)]
        {
            match (first, last) {
                (Some(first), Some(last)) => write!(f, "{noun}s {first} to {last}: ")?,
                (Some(only), None) => write!(f, "{noun} {only}: ")?,
                _ => {}
            }
        }
        let verdict = if self.outcome == "unknown" { "outcome unknown" } else { "not sent" };
        write!(f, "{verdict}: {}", output::printable(&self.reason))
    }
}

impl Report {
    pub fn new(has_lines: bool, is_batch: bool, is_one_partition: bool) -> Self {
        Self { has_lines, is_batch, is_one_partition, lines_read: Some(0), ..Self::default() }
    }

    /// For input whose lines are JSON.
    pub fn of_json(self) -> Self {
        Self { awaits_first_json: true, ..self }
    }

    pub fn look_at(&mut self, piece: &crate::lines::Piece) {
        if std::mem::take(&mut self.awaits_first_json) {
            self.hint = input::hint(piece);
        }
    }

    pub fn note_read(&mut self, unusable: Option<(u64, String)>, numbers: &[u64]) {
        self.lines_read = self.lines_read.max(numbers.last().copied());
        if let Some((line, problem)) = unusable {
            self.lines_read = self.lines_read.max(Some(line));
            self.note_unsent(line, None, SendStatus::Rejected, problem);
        }
    }

    pub fn add(&mut self, outcome: SendOutcome, numbers: &[u64]) {
        self.sent += outcome.sent;
        self.resent += outcome.resent;
        for unsent in outcome.unsent {
            let kind = unsent.error.as_ref().and_then(Error::find::<client::Error>).map(|error| error.kind);
            let dooms_all = self.is_one_partition && kind == Some(ErrorKind::NoSuchPartition);
            if (unsent.status != SendStatus::Rejected || dooms_all) && !self.has_failed() {
                let is_mistake = matches!(unsent.error, Some(Error::Invalid(_) | Error::Denied(_)));
                self.cut_short(if is_mistake {
                    Failure::usage(&unsent.reason)
                } else {
                    Failure::running(&unsent.reason)
                });
            }
            let line = numbers.get(unsent.call).copied().unwrap_or_default();
            self.note_unsent(line, unsent.event, unsent.status, unsent.reason);
        }
    }

    pub fn cut_short(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    fn note_unsent(&mut self, line: u64, event: Option<usize>, fate: SendStatus, reason: String) {
        let (count, outcome) = match fate {
            SendStatus::Rejected => (&mut self.not_sent, "rejected"),
            SendStatus::NotSent => (&mut self.not_sent, "not_sent"),
            SendStatus::Unknown => (&mut self.unknown, "unknown"),
        };
        *count += 1;
        let (line, event) =
            (self.has_lines.then_some(line), event.filter(|_| self.is_batch).map(|index| index as u64 + 1));
        let stretch = Stretch { line, last_line: None, event, last_event: None, outcome, reason };
        if !self.failures.last_mut().is_some_and(|last| last.absorb(&stretch)) {
            self.failures.push(stretch);
        }
    }

    pub fn finish(mut self) -> Outcome {
        self.lines_read = self.lines_read.filter(|_| self.has_lines && !self.is_whole_input);
        self.failures.sort_by_key(|stretch| stretch.line);
        let printed = output::json(&self);
        self.failures
            .iter()
            .take(SHOWN_FAILURES)
            .filter(|_| self.has_lines || self.is_batch)
            .for_each(logging::say);
        if self.resent > 0 {
            logging::say(format_args!(
                "{} events were sent again after a lost answer, and may be in the hub twice",
                self.resent
            ));
        }
        let mut summary = format!("{} sent, {} not sent", self.sent, self.not_sent);
        if self.unknown > 0 {
            summary += &format!(", {} with outcome unknown", self.unknown);
        }
        if let Some(lines) = self.lines_read {
            summary += &format!("; the input after line {lines} was not read");
        }
        match (self.failure, self.failures.first()) {
            (Some(failure), _) => Err(failure.map(|cause| format!("{cause} ({summary})"))),
            (None, Some(only)) if only.line.or(only.event).is_none() => Err(Failure::usage(&only.reason)),
            (None, Some(_)) => Err(Failure::Usage(summary + self.hint)),
            (None, None) => Ok(printed?),
        }
    }
}
