//! Why an event is a dead letter.

/// A reason for a dead letter. It reads as its whole text, which may quote the event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    text: String,
    summary: String,
}

impl Reason {
    /// `summary` must not quote the event, and `detail` may.
    pub fn new(summary: impl Into<String>, detail: Option<&str>) -> Self {
        let summary = summary.into();
        Self {
            text: detail.map_or_else(|| summary.clone(), |detail| format!("{summary}: {detail}")),
            summary,
        }
    }

    /// A `text` that may quote the event anywhere, and what to log in its place.
    pub fn private(text: impl Into<String>, summary: &str) -> Self {
        Self { text: text.into(), summary: summary.to_owned() }
    }

    /// What a log may say. The rest may hold a value that is masked.
    pub fn summary(&self) -> &str {
        &self.summary
    }
}

impl std::ops::Deref for Reason {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}
