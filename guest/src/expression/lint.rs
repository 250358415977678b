//! Mistakes that JavaScript compiles, and that would then fail or mislead on every record.

use hubcap_settings::check::{Place, choose_from, did_you_mean};

use super::names::{Call, Survey, Usage};

/// Lists every name of a method that the built-in objects have.
pub const LIST_METHODS: &str = "[...Object.getOwnPropertyNames(globalThis).map(name => globalThis[name]), \
    Object.getPrototypeOf(Int8Array), { prototype: Object.getPrototypeOf((function* () {}).prototype) }]
    .flatMap(object => Object(object) === object ? [object, object.prototype ?? {}] : [])
    .flatMap(Object.getOwnPropertyNames)";

/// The names that an expression may use.
#[derive(Default)]
pub struct Known {
    pub globals: Vec<String>,
    pub methods: Vec<String>,
    pub hash_keys: Vec<String>,
    /// Each table, and its columns.
    pub lookups: Vec<(String, Vec<String>)>,
}

impl Known {
    pub fn check_calls(&self, place: &Place<'_>, source: &str, survey: &Survey<'_>) {
        for call in &survey.calls {
            let name = call.name;
            if call.is_method {
                let is_own = source.matches(name).count() > source.matches(&format!(".{name}(")).count();
                if !is_own && !self.methods.iter().any(|method| method == name) {
                    let hint = did_you_mean(
                        name,
                        self.methods
                            .iter()
                            .map(String::as_str)
                            .filter(|method| method.get(..3) == name.get(..3)),
                    );
                    place.report(format!("there is no method `{name}`"), hint.unwrap_or(FUNCTIONS.into()));
                }
                continue;
            }
            let is_only_called =
                survey.names.iter().any(|used| used.text == name && used.usage == Usage::Called);
            if !is_only_called || survey.locals.contains(&name) || matches!(name, "of" | "async") {
                continue;
            }
            match (name, call.literal) {
                ("hmac", Some(key)) => self.check_key(place, key),
                ("lookup", Some(table)) => self.check_table(place, table, call),
                _ if self.globals.iter().any(|global| global == name) => {}
                _ => {
                    let hint = did_you_mean(name, self.globals.iter().map(String::as_str));
                    place.report(format!("there is no function `{name}`"), hint.unwrap_or(FUNCTIONS.into()));
                }
            }
        }
    }

    fn check_key(&self, place: &Place<'_>, key: &str) {
        let known: Vec<_> = self.hash_keys.iter().map(String::as_str).collect();
        // The text is not quoted, since it may be the secret itself.
        if !known.contains(&key) {
            let fix = match known.as_slice() {
                [] => "Put the secret under [hash_keys], and give `hmac` its name.".into(),
                _ => choose_from(key, &known),
            };
            place.report("the first argument of `hmac` is not a name in `hash_keys`", fix);
        }
    }

    fn check_table(&self, place: &Place<'_>, table: &str, call: &Call<'_>) {
        let known: Vec<_> = self.lookups.iter().map(|(name, _)| name.as_str()).collect();
        let Some((_, columns)) = self.lookups.iter().find(|(name, _)| name == table) else {
            let fix =
                if known.is_empty() { format!("Add [lookups.{table}].") } else { choose_from(table, &known) };
            return place.report(format!("there is no look-up table `{table}`"), fix);
        };
        let columns: Vec<_> = columns.iter().map(String::as_str).collect();
        if let Some(column) = call.key.filter(|column| !columns.is_empty() && !columns.contains(column)) {
            place.report(
                format!("the look-up table `{table}` has no column `{column}`"),
                choose_from(column, &columns),
            );
        }
    }
}

const FUNCTIONS: &str = "Use JavaScript's own functions, or sha256, hmac, lookup, atob and btoa.";

pub fn check_condition(place: &Place<'_>, survey: &Survey<'_>) {
    if survey.assigns {
        place.report("the condition assigns with `=`, and does not compare", "Write `===` to compare.");
    }
}
