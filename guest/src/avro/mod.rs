//! Avro to JSON: container files, and single records with a schema from a file or a registry.
//!
//! Records go straight to text, so that no number passes through a double and no tree of values is built.

mod container;
mod datum;
mod logical;
mod schema;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use datum::Reader;
use hubcap_settings::RegistryType;
use hubcap_settings::check::Place;
use schema::Schema;

use crate::services::Outside;

/// What begins a container file.
pub const MAGIC: &[u8] = b"Obj\x01";
/// What begins the content type of a record that Azure's encoders wrote.
const CONTENT_TYPE: &[u8] = b"avro/binary+";
/// How much text of schemas an instance keeps parsed.
const MAX_CACHED_BYTES: usize = 1 << 20;

/// How one consume function reads Avro.
pub struct Decoder {
    function: String,
    outside: Rc<Outside>,
    fixed: Option<Rc<Schema>>,
    registry: Option<RegistryType>,
    cache: RefCell<Cache>,
}

/// Schemas by their id in the registry, and by their text in a container.
#[derive(Default)]
struct Cache {
    schemas: [HashMap<Vec<u8>, Rc<Schema>>; 2],
    bytes: usize,
}

/// What a body held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decoded {
    Record,
    /// The records of a container, as one array.
    Records,
}

/// The schema's id in a content type of Azure's encoders.
#[inline]
pub fn schema_id(content_type: &[u8]) -> Option<&[u8]> {
    let (head, id) = content_type.split_at_checked(CONTENT_TYPE.len())?;
    head.eq_ignore_ascii_case(CONTENT_TYPE).then(|| id.trim_ascii())
}

impl Decoder {
    pub fn compile(
        place: &Place<'_>,
        outside: Rc<Outside>,
        function: &crate::contract::Function,
        registry: Option<RegistryType>,
    ) -> Self {
        let fixed = function.avro_schema.as_ref().and_then(|text| {
            let report = |problem| {
                let fix = "Give the file that the producer writes with, which often ends in .avsc.";
                place.at("avro_schema").report(format!("this is not an Avro schema: {problem}"), fix);
            };
            Schema::parse(text.as_bytes()).map(Rc::new).map_err(report).ok()
        });
        Self { function: function.name.clone(), outside, fixed, registry, cache: RefCell::default() }
    }

    /// Appends the JSON of `body`.
    pub fn decode(&self, out: &mut Vec<u8>, body: &[u8], content_type: &[u8]) -> Result<Decoded, String> {
        if let Some(container) = body.strip_prefix(MAGIC) {
            let schema = |text: &[u8]| self.cached(true, text, || Ok(text.to_vec()));
            return container::decode(out, container, schema).map(|()| Decoded::Records);
        }
        let (schema, datum) = self.schema_of(body, content_type)?;
        let mut reader = Reader(datum);
        reader.write(out, &schema).map_err(|problem| problem.describe())?;
        match reader.0.len() {
            0 => Ok(Decoded::Record),
            left => Err(format!("the body does not fit its Avro schema, which leaves {left} bytes unread")),
        }
    }

    fn schema_of<'a>(&self, body: &'a [u8], content_type: &[u8]) -> Result<(Rc<Schema>, &'a [u8]), String> {
        let found = |id: &[u8], datum| Ok((self.registered(id)?, datum));
        match (self.registry, schema_id(content_type), body) {
            _ if let Some(schema) = &self.fixed => Ok((schema.clone(), body)),
            (Some(RegistryType::Azure), Some(id), _) => found(id, body),
            // The previews of Azure's encoders put the id before the record.
            (Some(RegistryType::Azure), None, [0, 0, 0, 0, rest @ ..]) if let Some((id, datum)) = rest.split_at_checked(32) => found(id, datum),
            (Some(RegistryType::Azure), ..) => {
                Err("the event names no Avro schema, as its content type is not `avro/binary+ID`".into())
            }
            (Some(RegistryType::Confluent), _, [0, a, b, c, d, datum @ ..]) => {
                found(u32::from_be_bytes([*a, *b, *c, *d]).to_string().as_bytes(), datum)
            }
            (Some(RegistryType::Confluent), ..) => {
                Err("the body does not begin with a schema's id in Confluent's framing".into())
            }
            (None, ..) => Err("the body is not an Avro container; for single records, set `avro_schema` or `schema_registry`".into()),
        }
    }

    fn registered(&self, id: &[u8]) -> Result<Rc<Schema>, String> {
        self.cached(false, id, || {
            let id = String::from_utf8_lossy(id);
            let text = self.outside.ask(|host| host.schema(&self.function, &id))?;
            text.map(String::into_bytes)
                .ok_or_else(|| format!("the registry does not have the event's schema: {id:.100}"))
        })
    }

    fn cached(
        &self,
        is_text: bool,
        key: &[u8],
        fetch: impl FnOnce() -> Result<Vec<u8>, String>,
    ) -> Result<Rc<Schema>, String> {
        let Cache { schemas: [by_id, by_text], bytes } = &mut *self.cache.borrow_mut();
        if *bytes > MAX_CACHED_BYTES {
            (*by_id, *by_text, *bytes) = Default::default();
        }
        let schemas = if is_text { by_text } else { by_id };
        if let Some(schema) = schemas.get(key) {
            return Ok(schema.clone());
        }
        let text = fetch()?;
        let schema = Rc::new(
            Schema::parse(&text)
                .map_err(|problem| format!("the event's Avro schema is not valid: {problem}"))?,
        );
        *bytes += text.len() + key.len();
        schemas.insert(key.to_vec(), schema.clone());
        Ok(schema)
    }
}
