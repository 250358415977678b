//! Holds path edits to a model on `serde_json`.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use hubcap_json::{Builder, Edit, Nested, Parser, Step};
use proptest::prelude::*;
use serde_json::{Map, Value};

/// JSON with blanks, escapes and spellings of numbers that no writer would give back.
fn json() -> impl Strategy<Value = String> {
    let leaf = r#"null|true|1\.50|1E2|9007199254740993|"(\\u00e9|\\"|,|\}|\]|x{60}|\\\\){0,3}""#;
    leaf.prop_recursive(4, 32, 4, |inner| {
        let array = (prop::collection::vec(inner.clone(), 0..4), " ?").prop_map(|(items, blank)| {
            format!("[{blank}{}{blank}]", items.join(&format!("{blank},{blank}")))
        });
        let keys = prop::sample::subsequence(vec!["a", "A", r"\u0062", "ab", "c"], 0..5).prop_shuffle();
        let object = (keys, prop::collection::vec(inner, 4), " ?").prop_map(|(keys, values, blank)| {
            let members: Vec<_> = keys
                .iter()
                .zip(values)
                .map(|(key, value)| format!("{blank}\"{key}\"{blank}:{blank}{value}{blank}"))
                .collect();
            format!("{{{}}}", members.join(","))
        });
        prop_oneof![1 => array, 3 => object]
    })
}

fn path() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![4 => "a|b|ab".prop_map(Step::Key), 1 => (0..2_usize).prop_map(Step::Index), 1 => Just(Step::Each)];
    prop::collection::vec(step, 1..4)
}

/// The value after the edit. `None` is no value.
fn model(value: Option<Value>, path: &[Step], new: &dyn Fn(bool) -> Option<Value>) -> Option<Value> {
    let Some((step, rest)) = path.split_first() else { return new(value.is_some()) };
    match (step, value) {
        (Step::Key(key), Some(Value::Object(members))) => {
            let is_missing = members.keys().all(|name| !name.eq_ignore_ascii_case(key));
            let members = members
                .into_iter()
                .map(|(name, value)| (name, Some(value)))
                .chain(is_missing.then(|| (key.clone(), None)));
            let edit = |(name, value): (String, _)| {
                Some((
                    name.clone(),
                    if name.eq_ignore_ascii_case(key) { model(value, rest, new)? } else { value? },
                ))
            };
            Some(members.filter_map(edit).collect())
        }
        (Step::Key(_), value @ (None | Some(Value::Null))) => model(Some(Map::new().into()), path, new)
            .filter(|made| *made != Value::from(Map::new()))
            .or(value),
        (Step::Each | Step::Index(_), Some(Value::Array(items))) => {
            let edit = |(index, item)| {
                if *step == Step::Each || *step == Step::Index(index) {
                    model(Some(item), rest, new)
                } else {
                    Some(item)
                }
            };
            Some(items.into_iter().enumerate().filter_map(edit).collect())
        }
        (_, value) => value,
    }
}

fn edit(json: &str, path: &[Step], mut new: impl FnMut(&[u8]) -> Vec<u8>) -> Option<String> {
    let mut out = Vec::new();
    let mut compute = |out: &mut Vec<u8>, old: &[u8]| {
        out.extend(new(old));
        Ok(())
    };
    Edit { label: "", compute: &mut compute }.apply(&mut out, json.as_bytes(), path).ok()?;
    Some(String::from_utf8(out).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: proptest::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_result_is_valid_and_is_the_models(json in json(), path in path(), new in r#"|"new"|\[0\]"#, needs_old: bool) {
        let new = |has_old: bool| if has_old || !needs_old { new.as_str() } else { "" };
        if let Some(edited) = edit(&json, &path, |old| new(!old.is_empty()).into()) {
            let expected = model(Some(json.parse().unwrap()), &path, &|has_old| new(has_old).parse().ok());
            // As text, so that the order of keys counts.
            prop_assert_eq!(edited.parse::<Value>().unwrap().to_string(), expected.unwrap().to_string());
        }
    }

    #[test]
    fn every_byte_outside_the_values_stays(json in json(), path in path()) {
        let mut replaced = Vec::new();
        let mask = |old: &[u8]| {
            replaced.extend((!old.is_empty()).then(|| String::from_utf8(old.to_vec()).unwrap()));
            if old.is_empty() { Vec::new() } else { b"\"#\"".to_vec() }
        };
        if let Some(masked) = edit(&json, &path, mask) {
            prop_assert_eq!(replaced.iter().fold(masked, |text, old| text.replacen("\"#\"", old, 1)), json);
        }
    }

    #[test]
    fn a_run_of_edits_in_place_gives_the_same_bytes(inner in json(), keys in prop::collection::vec(("a|ab|c", r#"|"new""#), 1..4)) {
        let (mut expected, mut builder, mut nested) = (format!(r#"{{"x":1, "o":{inner},"y":2}}"#), Builder::default(), Nested::default());
        builder.load(Parser::default().skim(expected.as_bytes()));
        for (key, new) in keys {
            let path = [Step::Key("o".into()), Step::Key(key)];
            let Some(place) = nested.find(builder.document(), &path) else { continue };
            nested.set(&mut builder, place, new.as_bytes());
            expected = edit(&expected, &path, |_| new.clone().into()).unwrap();
            prop_assert_eq!((builder.document().json, builder.document().member(2).value), (expected.as_bytes(), &b"2"[..]));
        }
    }

    #[test]
    fn an_outline_finds_the_members_that_a_skim_does(json in json()) {
        let mut parser = Parser::default();
        let (document, outline) = parser.parse_with_outline(json.as_bytes()).unwrap();
        let mut pending = vec![document.json];
        while let Some(value) = pending.pop() {
            let [opener, skimmer] = [(); 2].map(|()| Box::leak(Box::<Parser>::default()));
            let (opened, skimmed) = (outline.open(opener, value), skimmer.skim(value));
            prop_assert!(opened.values().eq(skimmed.values()));
            pending.extend(skimmed.values());
        }
    }

    #[test] fn a_skim_finds_the_members_that_a_parse_does(json in json()) {
        let (mut skimmer, mut parser) = (Parser::default(), Parser::default());
        let parsed = parser.parse(json.as_bytes(), true).unwrap();
        prop_assert!(skimmer.skim(json.as_bytes()).members().map(|member| (member.key, member.value)).eq(parsed.members().map(|member| (member.key, member.value))));
    }
}
