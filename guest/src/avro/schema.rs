//! Reads an Avro schema.

use std::collections::HashMap;

use hubcap_json as json;
use serde_json::Value;

use super::logical::Logical;

/// A type. It names others by their index in the schema, so it may hold itself.
#[derive(Debug)]
pub enum Type {
    Null,
    Boolean,
    /// An int or a long.
    Integer(Option<Logical>),
    Float,
    Double,
    /// Bytes, or a fixed of this size.
    Bytes(Option<usize>, Option<Logical>),
    String,
    /// The JSON of each symbol.
    Enum(Vec<Vec<u8>>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    /// Each field's key and colon as JSON, and its type.
    Record(Vec<(Vec<u8>, usize)>),
}

#[derive(Debug, Default)]
pub struct Schema {
    pub types: Vec<Type>,
    pub root: usize,
    named: HashMap<String, usize>,
}

impl Schema {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let value =
            serde_json::from_slice(json::trim(text)).map_err(|error| format!("it is not JSON ({error})"))?;
        let mut schema = Self::default();
        schema.root = schema.add(&value, "")?;
        Ok(schema)
    }

    fn add(&mut self, value: &Value, namespace: &str) -> Result<usize, String> {
        let kind = value.get("type").unwrap_or(value);
        let name = match kind {
            Value::String(name) => name.as_str(),
            Value::Array(branches) => return self.add_union(branches, namespace),
            Value::Object(_) if value.get("type").is_some() => return self.add(kind, namespace),
            _ => return Err("a type is missing".into()),
        };
        let made = match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer(Logical::of(name, value)),
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" => Type::Bytes(None, Logical::of(name, value)),
            "string" => Type::String,
            "array" => Type::Array(self.add(member(value, "items", Some)?, namespace)?),
            "map" => Type::Map(self.add(member(value, "values", Some)?, namespace)?),
            "record" | "error" | "enum" | "fixed" if value.is_object() => {
                return self.add_named(name, value, namespace);
            }
            _ => {
                let found = self.named.get(&full_name(name, namespace)).or_else(|| self.named.get(name));
                return found.copied().ok_or_else(|| format!("the type `{name}` is not defined"));
            }
        };
        Ok(self.push(made))
    }

    fn add_union(&mut self, branches: &[Value], namespace: &str) -> Result<usize, String> {
        let branches: Vec<_> =
            branches.iter().map(|branch| self.add(branch, namespace)).collect::<Result<_, _>>()?;
        if branches.iter().any(|branch| matches!(self.types.get(*branch), Some(Type::Union(_)))) {
            return Err("a union holds a union".into());
        }
        Ok(self.push(Type::Union(branches)))
    }

    fn add_named(&mut self, kind: &str, value: &Value, namespace: &str) -> Result<usize, String> {
        let namespace = value.get("namespace").and_then(Value::as_str).unwrap_or(namespace);
        let name = full_name(member(value, "name", Value::as_str)?, namespace);
        let (namespace, index) =
            (name.rsplit_once('.').map_or("", |(namespace, _)| namespace), self.push(Type::Null));
        self.named.insert(name.clone(), index);
        let made = match kind {
            "fixed" => {
                let size = member(value, "size", |size| size.as_u64()?.try_into().ok())?;
                Type::Bytes(Some(size), Logical::of(kind, value))
            }
            "enum" => Type::Enum(member(value, "symbols", |symbols| {
                symbols.as_array()?.iter().map(|symbol| symbol.as_str().map(json::quoted)).collect()
            })?),
            _ => {
                let fields = member(value, "fields", Value::as_array)?.iter().map(|field| {
                    let key = [json::quoted(member(field, "name", Value::as_str)?), b":".into()].concat();
                    Ok((key, self.add(member(field, "type", Some)?, namespace)?))
                });
                Type::Record(fields.collect::<Result<_, String>>()?)
            }
        };
        if let Some(reserved) = self.types.get_mut(index) {
            *reserved = made;
        }
        Ok(index)
    }

    fn push(&mut self, made: Type) -> usize {
        self.types.push(made);
        self.types.len() - 1
    }
}

fn member<'a, T>(
    value: &'a Value,
    key: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T, String> {
    value.get(key).and_then(read).ok_or_else(|| format!("`{key}` is missing or of the wrong kind"))
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}
