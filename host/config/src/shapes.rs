//! Follows a configuration's values through its JSON Schema.

use hubcap_settings::check;
use serde_json::Value;

#[derive(PartialEq)]
pub(crate) enum Holds {
    Secret,
    Plain,
}

/// Follows references and unions down to the schemas that a value may match.
pub(crate) fn gather_shapes(schema: &'static Value, shapes: &mut Vec<&'static Value>) -> Holds {
    let reference = schema.get("$ref").and_then(Value::as_str);
    if reference == Some("#/$defs/Secret") {
        return Holds::Secret;
    }
    shapes.push(schema);
    let referred = reference.and_then(|reference| check::schema().pointer(reference.trim_start_matches('#')));
    let alternatives =
        ["anyOf", "oneOf"].into_iter().filter_map(|union| schema.get(union)?.as_array()).flatten();
    let mut inner = referred.into_iter().chain(alternatives);
    if inner.any(|schema| gather_shapes(schema, shapes) == Holds::Secret) {
        Holds::Secret
    } else {
        Holds::Plain
    }
}

pub(crate) fn member_schema(
    shapes: &[&'static Value],
    tag: Option<&Value>,
    key: &str,
) -> Option<&'static Value> {
    shapes.iter().find_map(|shape| {
        let other_variant = shape.pointer("/properties/type/const").is_some_and(|kind| Some(kind) != tag);
        if other_variant && key != "type" {
            return None;
        }
        let named = shape.get("properties").and_then(|properties| properties.get(key));
        let other = shape.get("additionalProperties").filter(|schema| schema.as_bool() != Some(false));
        named.or(other).or(anything_under(shape))
    })
}

/// The schema of whatever a value of no particular shape holds.
pub(crate) fn anything_under(shape: &Value) -> Option<&'static Value> {
    static ANYTHING: Value = Value::Bool(true);
    ["type", "$ref", "anyOf", "oneOf", "enum"]
        .iter()
        .all(|rule| shape.get(rule).is_none())
        .then_some(&ANYTHING)
}

pub(crate) fn item_schema(shapes: &[&'static Value]) -> Option<&'static Value> {
    shapes.iter().find_map(|shape| shape.get("items").or(anything_under(shape)))
}

/// Whether any of `shapes` takes values of this JSON type.
pub(crate) fn admits(shapes: &[&'static Value], kind: &str) -> bool {
    shapes.iter().any(|shape| match shape.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|known| known == kind),
        Some(only) => only == kind,
        None => anything_under(shape).is_some(),
    })
}
