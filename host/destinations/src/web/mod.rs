//! The destinations that post records: `http` and `splunk_hec`.

mod correlation;
pub(crate) mod endpoint;
pub(crate) mod http;
mod outbox;
mod redaction;
pub(crate) mod splunk;

use std::time::Duration;

use parking_lot::Mutex;

use self::endpoint::Reply;
use self::outbox::Record;
use crate::retry::Attempts;
use hubcap_error::{Error, Reason};
use hubcap_processor::Stream;

/// Just under the smallest limit that Splunk has shipped with.
const DEFAULT_REQUEST_BYTES: usize = 990_000;
/// So many like refusals in a row point at the settings and not at the records.
const MAX_REFUSALS_IN_A_ROW: usize = 100;

/// What came of one request.
enum Verdict {
    Delivered,
    /// The server will never take the request as it is.
    Refused {
        /// The status and code, which are the same for the same fault.
        kind: (u16, Option<u32>),
        reason: Reason,
        /// The number of the record that the server blames.
        suspect: Option<usize>,
    },
    /// With the wait that the server asked for.
    Again(Error, Duration),
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Self {
        Self::Again(error, Duration::ZERO)
    }
}

/// Makes one attempt at one request.
trait Post {
    fn post(&mut self, records: &[Record]) -> impl Future<Output = Verdict> + Send;
}

/// The like refusals since a destination last took anything.
#[derive(Default)]
struct Streak(Mutex<((u16, Option<u32>), usize)>);

impl Streak {
    fn allows(&self, kind: (u16, Option<u32>)) -> bool {
        let mut streak = self.0.lock();
        *streak = (kind, if streak.0 == kind { streak.1.saturating_add(1) } else { 1 });
        streak.1 <= MAX_REFUSALS_IN_A_ROW
    }

    fn end(&self) {
        self.0.lock().1 = 0;
    }
}

/// `reply` as a log may quote it. A server can echo a request, and raw records hold what others mask.
fn discreet<'a>(reply: &'a mut Reply, records: &[Record]) -> &'a Reply {
    if records.iter().any(Record::is_raw) {
        reply.body.clear();
    }
    reply
}

/// Posts `records` in order, until each is delivered or has been refused in a request of its own.
async fn deliver(poster: &mut impl Post, stream: &Stream, streak: &Streak, records: &[Record]) {
    let (mut parts, mut attempts) = (vec![records], Attempts::new(stream));
    while let Some(part) = parts.pop() {
        let (error, retry_after) = match (poster.post(part).await, part) {
            (Verdict::Again(error, retry_after), _) => (error, retry_after),
            (Verdict::Delivered, _) => {
                streak.end();
                attempts.succeeded();
                outbox::settle(part);
                continue;
            }
            (Verdict::Refused { kind, reason, .. }, [record]) => {
                if streak.allows(kind) {
                    attempts.succeeded();
                    record.refuse(reason);
                    continue;
                }
                let reason = if record.is_raw() { reason.summary() } else { &reason };
                let cause = format!(
                    "over {MAX_REFUSALS_IN_A_ROW} records in a row were refused in the same way, so the rest \
                     are held; correct the destination, or filter these records out: {reason}"
                );
                (Error::refused(cause), Duration::ZERO)
            }
            (Verdict::Refused { suspect, .. }, _) => {
                parts.extend(divide(part, suspect).into_iter().rev());
                continue;
            }
        };
        parts.push(part);
        attempts.failed(&error, retry_after).await;
    }
}

/// What precedes the suspects, each suspect alone, and halves of the rest. Without the halving, each of many
/// bad records would have all that follows it sent again.
///
/// Splunk counts records from 0 for some faults and from 1 for others, so `blamed` makes two suspects.
fn divide<T>(part: &[T], blamed: Option<usize>) -> Vec<&[T]> {
    let blamed = blamed.filter(|blamed| *blamed <= part.len());
    let suspects = blamed.map_or(0..0, |blamed| blamed.saturating_sub(1)..part.len().min(blamed + 1));
    let (before, rest) = part.split_at(suspects.start);
    let (alone, after) = rest.split_at(suspects.len());
    let (first_half, second_half) = after.split_at(after.len() / 2);
    let mut parts = [vec![before], alone.chunks(1).collect(), vec![first_half, second_half]].concat();
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn dividing_keeps_the_order_and_always_shrinks(length in 2..20_usize, suspect in prop::option::of(0..25_usize)) {
            let whole = Vec::from_iter(0..length);
            let parts = super::divide(&whole, suspect);
            prop_assert!(parts.iter().all(|part| part.len() < length));
            prop_assert_eq!(parts.concat(), whole);
        }
    }
}
