//! Collects problems, each at its place in the settings.

use std::cell::RefCell;

use std::collections::HashSet;

/// A suggestion looks at no more names than this, so that many mistakes take linear time.
pub(super) const MAX_CANDIDATES: usize = 100;

/// A problem in the settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    /// Keys and array indexes, from the top.
    pub path: Vec<String>,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub fix: String,
}

/// The problems found so far.
#[derive(Debug, Default)]
pub struct Report {
    problems: RefCell<Vec<Diagnostic>>,
    /// Each problem's section and entry.
    entries: RefCell<HashSet<Vec<String>>>,
}

impl Report {
    /// The top of the settings.
    pub fn top(&self) -> Place<'_> {
        Place { report: self, path: Vec::new() }
    }

    /// The problems, in the order that they were found.
    pub fn finish(self) -> Vec<Diagnostic> {
        self.problems.into_inner()
    }
}

/// A place in the settings.
#[derive(Clone, Debug)]
pub struct Place<'a> {
    report: &'a Report,
    /// Keys and array indexes, from the top.
    pub path: Vec<String>,
}

impl Place<'_> {
    /// The place under a key or index.
    pub fn at(&self, key: impl ToString) -> Self {
        Self { report: self.report, path: self.path.iter().cloned().chain([key.to_string()]).collect() }
    }

    /// The last key.
    pub fn key(&self) -> &str {
        self.path.last().map_or("the configuration", String::as_str)
    }

    /// Notes a problem here.
    pub fn report(&self, message: impl Into<String>, fix: impl Into<String>) {
        let problem = Diagnostic { path: self.path.clone(), message: message.into(), fix: fix.into() };
        self.report.problems.borrow_mut().push(problem);
        self.report.entries.borrow_mut().insert(self.path.iter().take(2).cloned().collect());
    }

    /// How many problems the whole report holds.
    pub fn count(&self) -> usize {
        self.report.problems.borrow().len()
    }

    /// Whether a problem was reported in this entry of a section.
    pub(super) fn has_problem(&self) -> bool {
        self.report.entries.borrow().contains(&self.path)
    }
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.path.join("."))
    }
}

/// A question that names the nearest of `known`, if one is near.
pub fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // No misspelling is this long, and comparing takes quadratic time.
    let given = Some(given).filter(|given| given.len() <= 100)?.to_lowercase();
    let scored = known
        .into_iter()
        .take(MAX_CANDIDATES)
        .filter(|name| name.len() <= 100)
        .map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name));
    let (score, nearest) = scored.max_by(|left, right| left.0.total_cmp(&right.0))?;
    (score >= 0.78).then(|| format!("Did you mean `{nearest}`?"))
}

/// The fix for a name that is not one of `known`.
pub fn choose_from(given: &str, known: &[&str]) -> String {
    const SHOWN: usize = 40;
    did_you_mean(given, known.iter().copied()).unwrap_or_else(|| {
        let names: Vec<_> = known.iter().take(SHOWN).map(|name| format!("`{name:.100}`")).collect();
        format!("Use one of {}{}.", names.join(", "), if known.len() > SHOWN { " and so on" } else { "" })
    })
}
