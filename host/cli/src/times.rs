//! Times as people type them in a command.

use hubcap_host::StartPosition;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::friendly::SpanParser;
use jiff::tz::TimeZone;

use crate::failure::{Failure, Outcome};

const FORMS: &str =
    "a time such as 2027-01-02T10:05:00Z, a date such as 2027-01-02, or a duration such as 2h";

pub fn time(text: &str) -> Result<Timestamp, String> {
    parse(text.trim(), Timestamp::now()).ok_or_else(|| format!("expected {FORMS}"))
}

pub fn position(text: &str) -> Result<StartPosition, String> {
    let position = text.parse().or_else(|_| time(text).map(StartPosition::Time));
    position.map_err(|_| format!("expected earliest, latest, {FORMS}"))
}

/// Refuses a range that can hold no event, and warns of one that has not ended.
pub fn check_range(from: StartPosition, to: Option<Timestamp>) -> Outcome {
    let now = Timestamp::now();
    match (from, to.unwrap_or(now)) {
        (StartPosition::Latest, _) => {
            return Err(Failure::usage("a range cannot begin at `latest`; give --from a time"));
        }
        (StartPosition::Time(from), to) if from >= to => {
            return Err(Failure::Usage(format!(
                "the range is empty: it begins at {from:.0} and ends at {to:.0}"
            )));
        }
        (_, to) if to > now => {
            tracing::warn!("{to:.0} has not come yet, so reading stops at the present end")
        }
        _ => {}
    }
    Ok(())
}

/// With no offset, it is UTC. A duration counts back from `now`.
fn parse(text: &str, now: Timestamp) -> Option<Timestamp> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || {
        // The library would take the clock time 10:05:00 for a duration.
        let span = SpanParser::new().parse_span(text).ok().filter(|_| !text.contains(':'))?;
        Some(now.to_zoned_datetime(TimeZone::UTC).checked_sub(span.abs()).ok()?.timestamp())
    };
    text.parse().ok().or_else(in_utc).or_else(ago)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_time_is_an_instant_a_date_or_a_duration_back() {
        let now = "2027-01-04T12:00:00Z".parse().unwrap();
        for (text, meant) in [
            ("2027-01-02T10:05:00+02:00", "2027-01-02T08:05:00Z"),
            ("2027-01-02 10:05", "2027-01-02T10:05:00Z"),
            ("2027-01-02", "2027-01-02T00:00:00Z"),
            ("2h", "2027-01-04T10:00:00Z"),
            ("1d 30m", "2027-01-03T11:30:00Z"),
            ("3 days ago", "2027-01-01T12:00:00Z"),
        ] {
            assert_eq!(parse(text, now), meant.parse().ok(), "{text}");
        }
        for unclear in ["", "10:05:00", "2", "01/02/2027", "2027-02-30", "yesterday", "19998y"] {
            assert_eq!(parse(unclear, now), None, "{unclear}");
        }
    }
}
