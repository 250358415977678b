//! Appends AMQP values to a buffer, each in its shortest encoding.

/// Appends `null`.
#[inline]
pub fn null(out: &mut Vec<u8>) {
    out.push(0x40);
}

/// Appends a `boolean`.
#[inline]
pub fn boolean(out: &mut Vec<u8>, value: bool) {
    out.push(if value { 0x41 } else { 0x42 });
}

/// Appends a `ubyte`.
#[inline]
pub fn ubyte(out: &mut Vec<u8>, value: u8) {
    fixed(out, 0x50, [value]);
}

/// Appends a `ushort`.
#[inline]
pub fn ushort(out: &mut Vec<u8>, value: u16) {
    fixed(out, 0x60, value.to_be_bytes());
}

/// Appends a `uint`.
#[inline]
pub fn uint(out: &mut Vec<u8>, value: u32) {
    match u8::try_from(value) {
        Ok(0) => out.push(0x43),
        Ok(small) => fixed(out, 0x52, [small]),
        Err(_) => fixed(out, 0x70, value.to_be_bytes()),
    }
}

/// Appends a `ulong`.
#[inline]
pub fn ulong(out: &mut Vec<u8>, value: u64) {
    match u8::try_from(value) {
        Ok(small) => fixed(out, 0x53, [small]),
        Err(_) => fixed(out, 0x80, value.to_be_bytes()),
    }
}

/// Appends an `int`.
#[inline]
pub fn int(out: &mut Vec<u8>, value: i32) {
    match i8::try_from(value) {
        Ok(small) => fixed(out, 0x54, small.to_be_bytes()),
        Err(_) => fixed(out, 0x71, value.to_be_bytes()),
    }
}

/// Appends a `long`.
#[inline]
pub fn long(out: &mut Vec<u8>, value: i64) {
    match i8::try_from(value) {
        Ok(small) => fixed(out, 0x55, small.to_be_bytes()),
        Err(_) => fixed(out, 0x81, value.to_be_bytes()),
    }
}

/// Appends a `double`.
#[inline]
pub fn double(out: &mut Vec<u8>, value: f64) {
    fixed(out, 0x82, value.to_be_bytes());
}

/// Appends a `timestamp`.
#[inline]
pub fn timestamp(out: &mut Vec<u8>, unix_millis: i64) {
    fixed(out, 0x83, unix_millis.to_be_bytes());
}

/// Appends a `binary`.
#[inline]
pub fn binary(out: &mut Vec<u8>, bytes: &[u8]) {
    binary_header(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Begins a `binary` whose `length` bytes the caller appends.
#[inline]
pub fn binary_header(out: &mut Vec<u8>, length: usize) {
    variable_header(out, 0xa0, length);
}

/// The encoded size of a `binary`, `string` or `symbol` of `length` bytes.
#[inline]
pub const fn variable_size(length: usize) -> usize {
    length + if length <= u8::MAX as usize { 2 } else { 5 }
}

/// Appends a `string`; the bytes must be UTF-8.
#[inline]
pub fn string(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    variable_header(out, 0xa1, text.as_ref().len());
    out.extend_from_slice(text.as_ref());
}

/// Appends a `symbol`.
#[inline]
pub fn symbol(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    variable_header(out, 0xa3, text.as_ref().len());
    out.extend_from_slice(text.as_ref());
}

/// Begins a described value with one of [`crate::code`].
#[inline]
pub fn descriptor(out: &mut Vec<u8>, code: u64) {
    out.push(0x00);
    ulong(out, code);
}

/// Appends a `list`. `fill` appends the members and returns how many there are.
#[inline]
pub fn list(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> u32) {
    let open = Compound::open(out);
    let members = fill(out);
    open.close_list(out, members);
}

/// Appends a `map`. `fill` appends keys and values and returns how many entries there are.
#[inline]
pub fn map(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> u32) {
    let open = Compound::open(out);
    let entries = fill(out);
    open.close_map(out, entries);
}

/// Appends an `array` of `string`.
pub fn string_array<T: AsRef<[u8]>>(out: &mut Vec<u8>, strings: impl IntoIterator<Item = T>) {
    text_array(out, 0xb1, strings);
}

/// Appends an `array` of `symbol`.
pub fn symbol_array<T: AsRef<[u8]>>(out: &mut Vec<u8>, symbols: impl IntoIterator<Item = T>) {
    text_array(out, 0xb3, symbols);
}

/// A list or map whose members are being appended, for callers that can fail halfway.
#[must_use]
#[derive(Debug)]
pub struct Compound {
    start: usize,
}

impl Compound {
    /// Leaves room for the header.
    #[inline]
    pub fn open(out: &mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; 3]);
        Self { start }
    }

    /// Ends a list.
    #[inline]
    pub fn close_list(self, out: &mut Vec<u8>, members: u32) {
        self.close(out, 0xc0, members);
    }

    /// Ends a map.
    #[inline]
    pub fn close_map(self, out: &mut Vec<u8>, entries: u32) {
        self.close(out, 0xc1, entries * 2);
    }

    #[inline]
    fn close(self, out: &mut Vec<u8>, short_constructor: u8, count: u32) {
        let Some((header, content)) = out.get_mut(self.start..).and_then(|all| all.split_first_chunk_mut())
        else {
            return;
        };
        if let (Ok(size), Ok(count)) = (u8::try_from(content.len() + 1), u8::try_from(count)) {
            *header = [short_constructor, size, count];
        } else {
            let size = (content.len() as u32 + 4).to_be_bytes();
            let long_header = [short_constructor | 0x10].into_iter().chain(size).chain(count.to_be_bytes());
            out.splice(self.start..self.start + 3, long_header);
        }
    }
}

fn text_array<T: AsRef<[u8]>>(out: &mut Vec<u8>, constructor: u8, texts: impl IntoIterator<Item = T>) {
    let open = Compound::open(out);
    out.push(constructor);
    let mut count = 0;
    for text in texts {
        out.extend_from_slice(&(text.as_ref().len() as u32).to_be_bytes());
        out.extend_from_slice(text.as_ref());
        count += 1;
    }
    open.close(out, 0xe0, count);
}

#[inline]
fn fixed<const N: usize>(out: &mut Vec<u8>, constructor: u8, bytes: [u8; N]) {
    out.push(constructor);
    out.extend_from_slice(&bytes);
}

#[inline]
fn variable_header(out: &mut Vec<u8>, short_constructor: u8, length: usize) {
    match u8::try_from(length) {
        Ok(short) => out.extend_from_slice(&[short_constructor, short]),
        Err(_) => fixed(out, short_constructor | 0x10, (length as u32).to_be_bytes()),
    }
}
