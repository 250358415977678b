//! `__parent` and `__parents`: the objects around a record that was split off.

use hubcap_json::write::close;
use hubcap_json::{self as json, Document, Kind, Name};

use crate::expression::Wanted;

/// An object on the way to a split array.
#[derive(Debug)]
pub struct Parent<'a> {
    pub object: Document<'a>,
    /// The key that the way goes on through.
    pub key: &'a Name,
    pub outer: Option<&'a Parent<'a>>,
}

impl<'a> Parent<'a> {
    /// It and those around it, nearest first.
    pub fn chain(&'a self) -> impl Iterator<Item = &'a Self> {
        std::iter::successors(Some(self), |parent| parent.outer)
    }

    /// Appends the array `__parents`.
    pub fn write_all(&'a self, out: &mut Vec<u8>, wanted: &Wanted) {
        wanted.write_array(out, self.chain().count(), |out, level, inner| self.write(out, level, inner));
    }

    /// Appends the object that is `level` steps further out, without the array that was split.
    pub fn write(&'a self, out: &mut Vec<u8>, level: usize, wanted: &Wanted) {
        let Some(&Self { object, key, .. }) = self.chain().nth(level) else { return };
        let inner = || {
            level
                .checked_sub(1)
                .filter(|_| object.get(key).is_some_and(|value| Kind::of(value) == Kind::Object))
        };
        if !wanted.is_whole() {
            return wanted.write_object(out, |out, name, wanted| match name == key {
                true => inner().map_or((), |inner| self.write(out, inner, wanted)),
                false => wanted.write(out, object.get(name).unwrap_or_default()),
            });
        }
        out.push(b'{');
        for member in object.members() {
            match (*member.name() == *key.as_str().as_bytes()).then(inner) {
                Some(None) => continue,
                Some(Some(inner)) => {
                    json::write_key(out, member.key);
                    self.write(out, inner, wanted);
                }
                None => {
                    json::write_key(out, member.key);
                    json::bytes::append(out, member.value);
                }
            }
            out.push(b',');
        }
        close(out, b'}');
    }
}
