//! Reads times as producers write them.

use crate::{Kind, number, text};

const MICROS: i64 = 1_000_000;
/// Up to here a number is Unix seconds, and up to a thousand times this it is milliseconds.
const MAX_SECONDS: f64 = 1e11;

/// The Unix microseconds in a JSON value: RFC 3339, a month-first date, or Unix seconds or milliseconds.
///
/// A time with no zone is in UTC. One before 1970 is none, since producers write such dates for "never".
pub fn parse_time(value: &[u8]) -> Option<i64> {
    if !matches!(Kind::of(value), Kind::String | Kind::Number) {
        return None;
    }
    let text = text(value);
    let text = text.trim_ascii();
    let micros = Cursor(text).date_and_time().or_else(|| match number(text)? {
        seconds @ 0.0..=MAX_SECONDS => Some((seconds * 1e6).round() as i64),
        millis => (0.0..=MAX_SECONDS * 1e3).contains(&millis).then(|| (millis * 1e3).round() as i64),
    });
    micros.filter(|micros| (1..=MAX_SECONDS as i64 * MICROS).contains(micros))
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn date_and_time(&mut self) -> Option<i64> {
        let first = self.digits(4)?;
        let (year, month, day) = match self.one_of(b"-/")? {
            separator if first > 31 => {
                (first, self.digits(2)?, self.one_of(&[separator]).and_then(|_| self.digits(2))?)
            }
            b'/' => {
                let day = self.digits(2)?;
                (self.one_of(b"/").and_then(|_| self.digits(4))?, first, day)
            }
            _ => return None,
        };
        self.one_of(b"Tt ")?;
        let mut hour = self.digits(2)?;
        let minute = self.one_of(b":").and_then(|_| self.digits(2))?;
        let second = if self.one_of(b":").is_some() { self.digits(2)? } else { 0 };
        let micros = if self.one_of(b".,").is_some() { self.fraction()? } else { 0 };
        if let Some(is_after_noon) =
            [("AM", false), ("PM", true)].into_iter().find(|(word, _)| self.word(word))
        {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12
                + if is_after_noon.1 { 12 } else { 0 };
        }
        let offset = self.zone()?;
        let is_valid = self.0.is_empty() && hour < 24 && minute < 60 && second <= 60;
        let seconds = days_since_1970(year, month, day).filter(|_| is_valid)? * 86_400
            + hour * 3600
            + minute * 60
            + second;
        Some((seconds - offset) * MICROS + micros)
    }

    /// Seconds east of UTC.
    fn zone(&mut self) -> Option<i64> {
        let mut offset = 0;
        let _ = self.word("Z") || self.word("UTC") || self.word("GMT");
        if let Some(sign) = [("+", 1), ("-", -1)].into_iter().find(|(sign, _)| self.word(sign)) {
            let hours = self.digits(2).filter(|hours| *hours < 24)?;
            self.one_of(b":");
            offset = sign.1 * (hours * 3600 + self.digits(2).unwrap_or(0) * 60);
            // Go writes "+0000 UTC".
            self.word("UTC");
        }
        Some(offset)
    }

    /// One to `most` digits.
    fn digits(&mut self, most: usize) -> Option<i64> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..count).filter(|digits| !digits.is_empty())?;
        Some(digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    fn fraction(&mut self) -> Option<i64> {
        let before = self.0.len();
        let micros = self.digits(6)? * 10_i64.pow((6 - (before - self.0.len())) as u32);
        while self.digits(9).is_some() {}
        Some(micros)
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        self.0.first().filter(|first| bytes.contains(first))?;
        self.0.split_off_first().copied()
    }

    /// Passes `word` in any letter case, and a space before it. Newer .NET writes a narrow one.
    fn word(&mut self, word: &str) -> bool {
        let rest = self.0.strip_prefix("\u{202f}".as_bytes()).unwrap_or(self.0).trim_ascii_start();
        let after =
            rest.split_at_checked(word.len()).filter(|(head, _)| head.eq_ignore_ascii_case(word.as_bytes()));
        after.map(|(_, after)| self.0 = after).is_some()
    }
}

fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    let date =
        jiff::civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_each_spelling_of_one_time() {
        const TIME: i64 = 1_772_636_767 * MICROS;
        for (text, micros) in [
            ("2026-03-04T15:06:07Z", 0),
            ("2026-03-04T15:06:07", 0),
            ("2026-03-04 15:06:07.5", 500_000),
            ("2026-03-04T15:06:07.1234567+00:00", 123_456),
            ("2026-03-04T17:36:07+0230", 0),
            ("2026-03-04T10:06:07-05:00", 0),
            ("2026-03-04 15:06:07.25 +0000 UTC", 250_000),
            ("3/4/2026 3:06:07 PM", 0),
            ("3/4/2026 3:06:07\u{202f}PM +00:00", 0),
            ("03/04/2026 15:06:07", 0),
            ("1772636767", 0),
            ("1772636767250", 250_000),
        ] {
            assert_eq!(parse_time(&crate::quoted(text)), Some(TIME + micros), "{text}");
        }
        assert_eq!(parse_time(b"1772636767.5"), Some(TIME + 500_000));
        assert_eq!(parse_time(br#""3\/4\/2026 12:06:07 AM""#), Some(TIME - 15 * 3600 * MICROS));
        for text in [
            "",
            "soon",
            "NaN",
            "13/4/2026 3:06:07 PM",
            "2026-02-30T00:00:00Z",
            "0001-01-01T00:00:00",
            "2026-03-04T15:06:07 PST",
        ] {
            assert_eq!(parse_time(&crate::quoted(text)), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(4),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_jiff_and_never_panics(micros in 1..MAX_SECONDS as i64 * MICROS, minutes in -720..720, noise in "[0-9/:TZ+. AMP-]{0,30}") {
            let offset = jiff::tz::Offset::from_seconds(minutes * 60).unwrap();
            let text = jiff::Timestamp::from_microsecond(micros).unwrap().display_with_offset(offset).to_string();
            prop_assert_eq!(parse_time(&crate::quoted(&text)), Some(micros));
            parse_time(&crate::quoted(&noise));
            parse_time(&crate::quoted(&format!("{}{noise}", &text[..noise.len().min(text.len())])));
        }
    }
}
