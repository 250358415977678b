//! Writes one Avro value as JSON.

use hubcap_json::bytes::append;
use hubcap_json::{MAX_JSON_DEPTH, write};

use super::schema::{Schema, Type};

/// The most JSON that one body may make.
const MAX_BYTES: usize = 32 << 20;

/// Why a value was not written.
#[derive(Clone, Copy, Debug)]
pub enum Problem {
    Misfit(&'static str),
    TooLarge,
    TooDeep,
}

pub const TOO_SHORT: Problem = Problem::Misfit("it ends too soon");

impl Problem {
    pub fn describe(self) -> String {
        match self {
            Self::Misfit(how) => format!("the body does not fit its Avro schema, as {how}"),
            Self::TooLarge => {
                format!("the body's Avro makes more JSON than the limit of {} MiB", MAX_BYTES >> 20)
            }
            Self::TooDeep => {
                format!("the body's Avro is nested deeper than the limit of {MAX_JSON_DEPTH} levels")
            }
        }
    }
}

/// The bytes that are left to read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn write(&mut self, out: &mut Vec<u8>, schema: &Schema) -> Result<(), Problem> {
        self.write_type(out, schema, schema.root, 1)
    }

    fn write_type(
        &mut self,
        out: &mut Vec<u8>,
        schema: &Schema,
        index: usize,
        depth: usize,
    ) -> Result<(), Problem> {
        // Nulls and empty records take no bytes, so a few bytes can stand for any amount of JSON.
        if out.len() > MAX_BYTES {
            return Err(Problem::TooLarge);
        }
        if depth >= MAX_JSON_DEPTH {
            return Err(Problem::TooDeep);
        }
        match schema.types.get(index).unwrap_or(&Type::Null) {
            Type::Null => out.extend_from_slice(b"null"),
            Type::Boolean => match self.array()? {
                [0] => out.extend_from_slice(b"false"),
                [1] => out.extend_from_slice(b"true"),
                _ => return Err(Problem::Misfit("a boolean is neither 0 nor 1")),
            },
            Type::Integer(logical) => {
                let number = self.long()?;
                if logical.and_then(|logical| logical.write_integer(out, number)).is_none() {
                    write::integer(out, number);
                }
            }
            Type::Float => write_float(out, f32::from_le_bytes(self.array()?)),
            Type::Double => write_float(out, f64::from_le_bytes(self.array()?)),
            Type::Bytes(size, logical) => {
                let bytes = match size {
                    Some(size) => self.take(*size)?,
                    None => self.bytes()?,
                };
                if logical.and_then(|logical| logical.write_bytes(out, bytes)).is_none() {
                    write::base64(out, bytes);
                }
            }
            Type::String => self.write_string(out)?,
            Type::Enum(symbols) => append(out, self.choose(symbols)?),
            Type::Union(branches) => {
                let branch = *self.choose(branches)?;
                self.write_type(out, schema, branch, depth)?;
            }
            kind @ (Type::Array(item) | Type::Map(item)) => {
                let is_map = matches!(kind, Type::Map(_));
                out.push(if is_map { b'{' } else { b'[' });
                self.each_item(|reader| {
                    if is_map {
                        reader.write_string(out)?;
                        out.push(b':');
                    }
                    reader.write_type(out, schema, *item, depth + 1).map(|()| out.push(b','))
                })?;
                write::close(out, if is_map { b'}' } else { b']' });
            }
            Type::Record(fields) => {
                out.push(b'{');
                for (key, field) in fields {
                    append(out, key);
                    self.write_type(out, schema, *field, depth + 1)?;
                    out.push(b',');
                }
                write::close(out, b'}');
            }
        }
        Ok(())
    }

    /// Calls `item` for each item in the blocks of an array or map.
    pub fn each_item(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        loop {
            let count = match self.long()? {
                0 => return Ok(()),
                // The block's size in bytes follows, for readers that skip it.
                count @ ..0 => self.long().map(|_| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            (0..check_count(count)?).try_for_each(|_| item(self))?;
        }
    }

    fn write_string(&mut self, out: &mut Vec<u8>) -> Result<(), Problem> {
        let text = str::from_utf8(self.bytes()?).map_err(|_| Problem::Misfit("a string is not UTF-8"))?;
        write::string(out, text);
        Ok(())
    }

    fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T, Problem> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.ok_or(Problem::Misfit("an index is outside its union or enum"))
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, Problem> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Problem::Misfit("an integer is longer than 64 bits"))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Problem> {
        let length = self.long()?.try_into().map_err(|_| Problem::Misfit("a length is out of range"))?;
        self.take(length)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Problem> {
        self.0.split_off(..length).ok_or(TOO_SHORT)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let (array, rest) = self.0.split_first_chunk().ok_or(TOO_SHORT)?;
        self.0 = rest;
        Ok(*array)
    }
}

/// Refuses at once more items than could be written, at two bytes each.
pub fn check_count(count: u64) -> Result<u64, Problem> {
    if count > MAX_BYTES as u64 / 2 { Err(Problem::TooLarge) } else { Ok(count) }
}

/// The shortest digits that read back as `number`. JSON has no NaN or infinity, so those are strings.
fn write_float<F: zmij::Float + Into<f64> + Copy>(out: &mut Vec<u8>, number: F) {
    match number.into() {
        f64::INFINITY => write::string(out, "Infinity"),
        f64::NEG_INFINITY => write::string(out, "-Infinity"),
        wide if wide.is_nan() => write::string(out, "NaN"),
        _ => append(out, zmij::Buffer::new().format_finite(number).as_bytes()),
    }
}
