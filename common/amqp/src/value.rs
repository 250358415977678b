//! Reads AMQP values without copying them.

use crate::code;

/// The bytes are not the AMQP that was expected; the text says what is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl std::fmt::Display for Malformed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "malformed AMQP: {}", self.0)
    }
}

impl std::error::Error for Malformed {}

const TRUNCATED: Malformed = Malformed("a value is cut short");
const UNKNOWN_TYPE: Malformed = Malformed("unknown type code");
const DESCRIBED: u8 = 0x00;

/// One value. Compound values are read on demand, so nesting costs nothing until it is walked.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// `null`
    Null,
    /// `boolean`
    Bool(bool),
    /// An unsigned integer of any width.
    Unsigned(u64),
    /// A signed integer of any width.
    Signed(i64),
    /// `float`
    Float(f32),
    /// `double`
    Double(f64),
    /// The 4, 8 or 16 bytes of an IEEE 754 decimal.
    Decimal(&'a [u8]),
    /// A code point, not yet checked.
    Char(u32),
    /// Unix milliseconds.
    Timestamp(i64),
    /// `uuid`
    Uuid(&'a [u8; 16]),
    /// `binary`
    Binary(&'a [u8]),
    /// A `string`, not yet checked to be UTF-8.
    String(&'a [u8]),
    /// `symbol`
    Symbol(&'a [u8]),
    /// `list`
    List(Items<'a>),
    /// A `map`: keys and values alternate.
    Map(Items<'a>),
    /// `array`
    Array(Elements<'a>),
    /// A described value: the reader yields the descriptor, then the value.
    Described(Reader<'a>),
}

impl<'a> Value<'a> {
    /// The bytes of a string or symbol.
    #[inline]
    pub fn text(&self) -> Option<&'a [u8]> {
        match *self {
            Self::String(text) | Self::Symbol(text) => Some(text),
            _ => None,
        }
    }

    /// Like [`text`](Self::text), and also binary that is printable UTF-8, as Kafka's keys and headers usually are.
    pub fn readable_text(&self) -> Option<&'a [u8]> {
        let Self::Binary(bytes) = *self else { return self.text() };
        let is_printable =
            |character: char| !character.is_control() || matches!(character, '\t' | '\n' | '\r');
        str::from_utf8(bytes).is_ok_and(|text| text.chars().all(is_printable)).then_some(bytes)
    }

    /// Any integer or timestamp that fits.
    #[inline]
    pub fn integer(&self) -> Option<i64> {
        match *self {
            Self::Signed(number) | Self::Timestamp(number) => Some(number),
            Self::Unsigned(number) => i64::try_from(number).ok(),
            _ => None,
        }
    }
}

/// A cursor over consecutive encoded values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the first byte.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Reads the next value.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Value<'a>, Malformed> {
        if self.rest.first() == Some(&DESCRIBED) {
            return Ok(Value::Described(Reader::new(self.skip()?.get(1..).unwrap_or_default())));
        }
        let [constructor] = *self.array()?;
        self.read_as(constructor)
    }

    /// Passes over the next value and returns its encoding.
    #[inline(always)]
    pub fn skip(&mut self) -> Result<&'a [u8], Malformed> {
        let start = self.rest;
        let mut pending = 1usize;
        while pending > 0 {
            let [constructor] = *self.array()?;
            if constructor == DESCRIBED {
                pending += 1;
            } else {
                self.content(constructor)?;
                pending -= 1;
            }
        }
        start.get(..start.len() - self.rest.len()).ok_or(TRUNCATED)
    }

    /// Reads the descriptor of a described value, as one of [`code`], and stops before the value.
    #[inline(always)]
    pub fn descriptor(&mut self) -> Result<u64, Malformed> {
        if let [DESCRIBED, 0x53, small, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(u64::from(*small));
        }
        self.long_descriptor()
    }

    #[cold]
    fn long_descriptor(&mut self) -> Result<u64, Malformed> {
        if *self.array()? != [DESCRIBED] {
            return Err(Malformed("expected a described value"));
        }
        self.read().map(code::of)
    }

    /// Reads a list.
    #[inline(always)]
    pub fn list(&mut self) -> Result<Items<'a>, Malformed> {
        match self.read()? {
            Value::List(items) => Ok(items),
            _ => Err(Malformed("expected a list")),
        }
    }

    /// Reads a map; null counts as an empty one.
    #[inline(always)]
    pub fn map(&mut self) -> Result<Items<'a>, Malformed> {
        match self.read()? {
            Value::Map(items) => Ok(items),
            Value::Null => Ok(Items::default()),
            _ => Err(Malformed("expected a map")),
        }
    }

    /// Reads a map, or gives an empty one if nothing is left to read.
    #[inline]
    pub fn optional_map(&mut self) -> Result<Items<'a>, Malformed> {
        if self.rest.is_empty() { Ok(Items::default()) } else { self.map() }
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(TRUNCATED)?;
        self.rest = rest;
        Ok(head)
    }

    /// The high half of a constructor says how wide its size or count is.
    #[inline(always)]
    fn size(&mut self, constructor: u8) -> Result<u32, Malformed> {
        Ok(if constructor & 0x10 == 0 {
            u8::from_be_bytes(*self.array()?).into()
        } else {
            u32::from_be_bytes(*self.array()?)
        })
    }

    #[inline(always)]
    fn content(&mut self, constructor: u8) -> Result<&'a [u8], Malformed> {
        let length = match constructor >> 4 {
            0x4 => 0,
            width @ 0x5..=0x9 => 1 << (width - 5),
            0xa..=0xf => self.size(constructor)? as usize,
            _ => return Err(UNKNOWN_TYPE),
        };
        let (content, rest) = self.rest.split_at_checked(length).ok_or(TRUNCATED)?;
        self.rest = rest;
        Ok(content)
    }

    #[inline(always)]
    fn items(&mut self, constructor: u8) -> Result<Items<'a>, Malformed> {
        let mut reader = Reader::new(self.content(constructor)?);
        Ok(Items { remaining: reader.size(constructor)?, reader })
    }

    #[inline(always)]
    fn read_as(&mut self, constructor: u8) -> Result<Value<'a>, Malformed> {
        Ok(match constructor {
            0x40 => Value::Null,
            0x41 => Value::Bool(true),
            0x42 => Value::Bool(false),
            0x56 => Value::Bool(*self.array()? != [0]),
            0x43 | 0x44 => Value::Unsigned(0),
            0x50 | 0x52 | 0x53 => Value::Unsigned(u8::from_be_bytes(*self.array()?).into()),
            0x60 => Value::Unsigned(u16::from_be_bytes(*self.array()?).into()),
            0x70 => Value::Unsigned(u32::from_be_bytes(*self.array()?).into()),
            0x80 => Value::Unsigned(u64::from_be_bytes(*self.array()?)),
            0x51 | 0x54 | 0x55 => Value::Signed(i8::from_be_bytes(*self.array()?).into()),
            0x61 => Value::Signed(i16::from_be_bytes(*self.array()?).into()),
            0x71 => Value::Signed(i32::from_be_bytes(*self.array()?).into()),
            0x81 => Value::Signed(i64::from_be_bytes(*self.array()?)),
            0x72 => Value::Float(f32::from_be_bytes(*self.array()?)),
            0x82 => Value::Double(f64::from_be_bytes(*self.array()?)),
            0x74 | 0x84 | 0x94 => Value::Decimal(self.content(constructor)?),
            0x73 => Value::Char(u32::from_be_bytes(*self.array()?)),
            0x83 => Value::Timestamp(i64::from_be_bytes(*self.array()?)),
            0x98 => Value::Uuid(self.array()?),
            0xa0 | 0xb0 => Value::Binary(self.content(constructor)?),
            0xa1 | 0xb1 => Value::String(self.content(constructor)?),
            0xa3 | 0xb3 => Value::Symbol(self.content(constructor)?),
            0x45 => Value::List(Items::default()),
            0xc0 | 0xd0 => Value::List(self.items(constructor)?),
            0xc1 | 0xd1 => Value::Map(self.items(constructor)?),
            0xe0 | 0xf0 => Value::Array(Elements::new(self.items(constructor)?)?),
            _ => return Err(UNKNOWN_TYPE),
        })
    }
}

/// The members of a list or map. Iteration ends after the first error.
#[derive(Clone, Copy, Debug, Default)]
pub struct Items<'a> {
    reader: Reader<'a>,
    remaining: u32,
}

impl<'a> Items<'a> {
    /// How many members the encoding claims are left; a map entry counts as two.
    #[inline]
    pub fn remaining(&self) -> u32 {
        self.remaining
    }

    /// Another decoder could take bytes that lie past the last member for something else.
    #[cold]
    fn refuse_leftovers(&mut self) -> Option<Result<Value<'a>, Malformed>> {
        self.reader = Reader::default();
        Some(Err(Malformed("a list, map or array is larger than its members")))
    }

    /// The next field of a composite. Fields left off the end are null.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Value<'a>, Malformed> {
        self.next().unwrap_or(Ok(Value::Null))
    }

    /// The encoding of the next field, which is that of null past the end.
    #[inline(always)]
    pub fn encoded_field(&mut self) -> Result<&'a [u8], Malformed> {
        if self.remaining == 0 {
            return Ok(&[0x40]);
        }
        self.remaining -= 1;
        self.reader.skip()
    }

    /// The next field as a `uint`, or `None` if it is null.
    #[inline(always)]
    pub fn uint_field(&mut self) -> Result<Option<u32>, Malformed> {
        match self.field()? {
            Value::Null => Ok(None),
            Value::Unsigned(number) if number <= u32::MAX.into() => Ok(Some(number as u32)),
            _ => Err(Malformed("expected a uint")),
        }
    }

    /// The next field as a boolean that defaults to false.
    #[inline(always)]
    pub fn flag_field(&mut self) -> Result<bool, Malformed> {
        match self.field()? {
            Value::Null => Ok(false),
            Value::Bool(flag) => Ok(flag),
            _ => Err(Malformed("expected a boolean")),
        }
    }

    /// The next key and value of a map.
    #[inline(always)]
    pub fn entry(&mut self) -> Result<Option<(Value<'a>, Value<'a>)>, Malformed> {
        let Some(key) = self.next() else { return Ok(None) };
        Ok(Some((key?, self.next().ok_or(Malformed("a map key has no value"))??)))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Value<'a>, Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 {
            return if self.reader.rest.is_empty() { None } else { self.refuse_leftovers() };
        }
        self.remaining -= 1;
        let value = self.reader.read();
        if value.is_err() {
            *self = Self::default();
        }
        Some(value)
    }
}

/// The elements of an array, without any descriptor that they share.
#[derive(Clone, Copy, Debug)]
pub struct Elements<'a> {
    items: Items<'a>,
    constructor: u8,
}

impl<'a> Elements<'a> {
    fn new(mut items: Items<'a>) -> Result<Self, Malformed> {
        const LONGEST_DESCRIPTORS: usize = 300;
        let length = items.reader.rest.len();
        // Some encoders leave the constructor out of an empty array.
        if items.remaining == 0 && length == 0 {
            return Ok(Self { items, constructor: 0x40 });
        }
        loop {
            let [constructor] = *items.reader.array()?;
            if length - items.reader.rest.len() > LONGEST_DESCRIPTORS {
                return Err(Malformed("an array's descriptor is too long"));
            } else if constructor == DESCRIBED {
                items.reader.skip()?;
            } else if constructor >> 4 == 0x4 && items.remaining > u8::MAX.into() {
                // Ten bytes could otherwise claim four billion elements.
                return Err(Malformed("an array claims too many elements of no width"));
            } else {
                return Ok(Self { items, constructor });
            }
        }
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Result<Value<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.items.remaining == 0 {
            return self.items.next();
        }
        self.items.remaining -= 1;
        let value = self.items.reader.read_as(self.constructor);
        if value.is_err() {
            self.items = Items::default();
        }
        Some(value)
    }
}
