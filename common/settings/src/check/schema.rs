//! Holds the settings to their JSON Schema, so that keys, types and ranges are written once.
//!
//! No message quotes a value: one in the wrong place could be a secret.

use serde_json::{Map, Value};

use super::report::{Place, choose_from};

/// The key that tells the members of a union apart.
const TAG: &str = "type";

/// Walks the parts of JSON Schema that `schemars` writes for the settings.
pub struct Schema(pub Value);

impl Schema {
    pub fn check(&self, place: &Place<'_>, value: &Value) {
        self.walk(place, &self.0, value);
    }

    fn resolve<'a>(&'a self, schema: &'a Value) -> Option<&'a Value> {
        self.0.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)
    }

    fn walk(&self, place: &Place<'_>, schema: &Value, value: &Value) {
        if !self.admits(schema, value) {
            let wanted = self.wanted(schema).join(" or ");
            let unquote =
                value.is_string() && (self.admits(schema, &0.into()) || self.admits(schema, &true.into()));
            let is_expression = place.path.iter().rev().nth(1).is_some_and(|table| table == "fields");
            let fix = match (value, place.key()) {
                _ if unquote => format!("Write {wanted}, without quotes."),
                (Value::Object(table), key) if is_expression => {
                    let inner = table.keys().next().map_or("name", String::as_str);
                    format!("Put a path in quotes, as in \"{key}.{inner}\" = \"...\".")
                }
                (_, key) if is_expression => {
                    format!("Put the expression in quotes, as in {key} = \"1 + 1\".")
                }
                (_, key) if wanted == "text" => {
                    format!("Give `{key}` one value in quotes, as in {key} = \"...\".")
                }
                (_, key) if wanted == "a list" => format!("Put it in brackets, as in {key} = [...]."),
                (_, key) => format!("Write `{key}` as {wanted}."),
            };
            return place.report(format!("{} must be {wanted}, not {}", name(place), describe(value)), fix);
        }
        if let Some(target) = self.resolve(schema) {
            self.walk(place, target, value);
        }
        if let Some(branch) = list(schema, "anyOf").iter().find(|branch| self.admits(branch, value)) {
            self.walk(place, branch, value);
        }
        match value {
            Value::Object(table) if schema.get("oneOf").is_some() => {
                self.tagged(place, list(schema, "oneOf"), table)
            }
            Value::Object(table) => self.table(place, schema, table),
            Value::Array(elements) => {
                for (index, element) in elements.iter().enumerate() {
                    self.walk(&place.at(index), schema.get("items").unwrap_or(&Value::Null), element);
                }
            }
            Value::String(text) => check_text(place, schema, text),
            Value::Number(number) => {
                check_bounds(
                    place,
                    schema,
                    number.as_f64().unwrap_or_default(),
                    ["minimum", "maximum"],
                    "be",
                    "",
                );
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Whether `value` is of a type that `schema` allows.
    fn admits(&self, schema: &Value, value: &Value) -> bool {
        let is = |kind: &str| match kind {
            "null" => value.is_null(),
            "boolean" => value.is_boolean(),
            "integer" => value.is_i64() || value.is_u64(),
            "number" => value.is_number(),
            "string" => value.is_string(),
            "array" => value.is_array(),
            _ => value.is_object(),
        };
        let mut branches = self.branches(schema).peekable();
        (schema.get("type").is_none() || types(schema).any(is))
            && (branches.peek().is_none() || branches.any(|branch| self.admits(branch, value)))
    }

    fn branches<'a>(&'a self, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.resolve(schema).into_iter().chain(list(schema, "anyOf")).chain(list(schema, "oneOf"))
    }

    /// The types that `schema` allows, in words.
    fn wanted(&self, schema: &Value) -> Vec<&'static str> {
        let own = types(schema).filter_map(|kind| match kind {
            "null" => None,
            "boolean" => Some("true or false"),
            "integer" => Some("a whole number"),
            "number" => Some("a number"),
            "string" => Some("text"),
            "array" => Some("a list"),
            _ => Some("a table"),
        });
        let mut wanted: Vec<_> =
            own.chain(self.branches(schema).flat_map(|branch| self.wanted(branch))).collect();
        wanted.dedup();
        wanted
    }

    fn tagged(&self, place: &Place<'_>, branches: &[Value], table: &Map<String, Value>) {
        let tags: Vec<_> = branches.iter().filter_map(tag).collect();
        let given = table.get(TAG).map(|given| given.as_str().unwrap_or_default());
        match (given, branches.iter().find(|branch| tag(branch) == given)) {
            (None, _) => place.report(format!("{} has no `{TAG}`", name(place)), choose_from("", &tags)),
            (Some(given), None) => {
                place.at(TAG).report("this is not a known type", choose_from(given, &tags))
            }
            (_, Some(branch)) => self.table(place, branch, table),
        }
    }

    fn table(&self, place: &Place<'_>, schema: &Value, table: &Map<String, Value>) {
        let properties = schema.get("properties").and_then(Value::as_object);
        for (key, value) in table {
            match properties.and_then(|known| known.get(key)).or(schema.get("additionalProperties")) {
                Some(Value::Bool(false)) => {
                    let known: Vec<_> =
                        properties.into_iter().flat_map(Map::keys).map(String::as_str).collect();
                    place.at(key).report(format!("unknown key `{key}`"), choose_from(key, &known));
                }
                Some(schema) => self.walk(&place.at(key), schema, value),
                None => {}
            }
        }
        for key in
            list(schema, "required").iter().filter_map(Value::as_str).filter(|key| !table.contains_key(*key))
        {
            let about =
                properties.and_then(|known| known.get(key)?.get("description")?.as_str()).unwrap_or_default();
            place.report(
                format!("{} has no `{key}`", name(place)),
                format!("Add `{key}`. {about}").trim_end(),
            );
        }
        check_bounds(
            place,
            schema,
            table.len() as f64,
            ["minProperties", "maxProperties"],
            "have",
            " entries",
        );
    }
}

fn check_text(place: &Place<'_>, schema: &Value, text: &str) {
    let allowed: Vec<_> = list(schema, "enum").iter().filter_map(Value::as_str).collect();
    if !allowed.is_empty() && !allowed.contains(&text) {
        place.report(format!("{} has an unknown value", name(place)), choose_from(text, &allowed));
    }
    check_bounds(
        place,
        schema,
        text.chars().count() as f64,
        ["minLength", "maxLength"],
        "have",
        " characters",
    );
}

fn check_bounds(place: &Place<'_>, schema: &Value, amount: f64, keys: [&str; 2], verb: &str, unit: &str) {
    let [least, most] = keys.map(|key| schema.get(key).and_then(Value::as_f64));
    let range = match (least, most) {
        _ if least.is_none_or(|least| amount >= least) && most.is_none_or(|most| amount <= most) => return,
        (Some(least), Some(most)) => format!("from {least} to {most}{unit}"),
        (Some(least), None) => format!("at least {least}{unit}"),
        (None, most) => format!("at most {}{unit}", most.unwrap_or_default()),
    };
    let side = if least.is_some_and(|least| amount < least) { "small" } else { "large" };
    place.report(
        format!("{} must {verb} {range}", name(place)),
        format!("It is too {side}: make it {range}."),
    );
}

fn list<'a>(schema: &'a Value, key: &str) -> &'a [Value] {
    match schema.get(key) {
        Some(Value::Array(values)) => values,
        single => single.map(std::slice::from_ref).unwrap_or_default(),
    }
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    list(schema, "type").iter().filter_map(Value::as_str)
}

fn tag(branch: &Value) -> Option<&str> {
    branch.get("properties")?.get(TAG)?.get("const")?.as_str()
}

fn name(place: &Place<'_>) -> String {
    if place.path.is_empty() { place.key().into() } else { format!("`{}`", place.key()) }
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a number with a fraction",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a table",
    }
}
