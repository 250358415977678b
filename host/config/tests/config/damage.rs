//! Damaged text gives an error or a verdict, and never a panic.

use hubcap_config::{Config, Policy, Unset};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const CONFIG: &str = r#"
[connections.plant]
connection_string = "Endpoint=sb://plant.test/;SharedAccessKeyName=app;SharedAccessKey=a2V5;EntityPath=readings"
proxy = "http://user:word@proxy.test:3128"
labels = { site = "温度" }
checkpoint = { store = "blob", container = "abc", account_name = "lake", interval_secs = 0.5 }
management = { subscription_id = "s", resource_group = "g", endpoint = "https://arm.test" }
[functions.readings]
type = "consume"
[destinations.hook]
type = "http"
url = "https://hook.test/a"
headers = { key = { env = "HOOK_KEY" } }
[destinations.archive]
type = "file"
path = "out/../a"
[pipelines.readings]
source = "readings"
routes = [{ when = "a > 1", to = ["hook"] }]
[runtime]
memory_budget_mb = 100
"#;

const POLICY: &str = r#"
hosts = ["*.test:443", "[::1]:5671", "plant.test"]
write_dirs = ["out"]
identity_hosts = ["arm.test"]
[secrets.HOOK_KEY]
hosts = ["hook.test"]
[limits]
memory_mb = 16
"#;

const SPLINTERS: &[&str] = &[
    "",
    "\"",
    "[",
    "]",
    "{",
    "}",
    "=",
    ".",
    ",",
    ":",
    "*",
    "/",
    "\\",
    "-",
    "#",
    "\n",
    "\r",
    "\0",
    "é",
    "\u{feff}",
    "nan",
    "1e999",
    "99999999999999999999",
    "\\u0000",
    "1979-05-27",
];

/// `toml`, or the same as JSON, with a few short stretches replaced.
fn damaged(toml: &'static str) -> impl Strategy<Value = String> {
    let json = serde_json::to_string_pretty(&toml::from_str::<serde_json::Value>(toml).unwrap()).unwrap();
    let edits = prop::collection::vec((any::<Index>(), 0..6_usize, select(SPLINTERS)), 0..4);
    (select(vec![toml.to_owned(), json]), edits).prop_map(|(text, edits)| {
        let mut text: Vec<char> = text.chars().collect();
        for (at, length, splinter) in edits {
            let start = at.index(text.len());
            text.splice(start..text.len().min(start + length), splinter.chars());
        }
        text.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_text_is_refused_with_a_line_of_its_own(text in damaged(CONFIG), policy in damaged(POLICY)) {
        let policy = Policy::parse(&policy).unwrap_or_default();
        let problems = match Config::parse(&text) {
            Err(problems) => problems.0,
            Ok(config) => {
                let redacted = config.redacted(&policy, Unset::Problem);
                hubcap_settings::check::settings(&hubcap_settings::check::Report::default().top(), &redacted.json, &redacted.secrets);
                config.settings().map_or_else(|problem| vec![problem], |found| config.refusals(&found, &policy))
            }
        };
        prop_assert!(!problems.is_empty(), "this policy never grants the whole configuration");
        for problem in problems {
            prop_assert!(problem.line.is_none_or(|line| line <= text.split('\n').count()), "{problem}");
            prop_assert!(!problem.to_string().contains("a2V5"), "{problem}");
        }
    }
}
