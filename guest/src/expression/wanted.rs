//! The parts of a value that an expression reads. Only those become JavaScript objects.

use hubcap_json::bytes::append;
use hubcap_json::write::close;
use hubcap_json::{self as json, Document, Kind, Name, Parser};

/// A tree of keys. Where it has none, the whole value is wanted.
#[derive(Clone, Debug, Default)]
pub struct Wanted(Vec<(Name, Wanted)>);

impl Wanted {
    /// What a path leads to.
    pub fn along<'a>(keys: impl Iterator<Item = &'a str>) -> Self {
        let keys: Vec<_> = keys.take(json::MAX_JSON_DEPTH).collect();
        keys.into_iter().rfold(Self::default(), |inner, key| Self(vec![(Name::new(key), inner)]))
    }

    #[inline]
    pub fn is_whole(&self) -> bool {
        self.0.is_empty()
    }

    /// Also wants what `other` does.
    pub fn merge(&mut self, other: Self) {
        if self.is_whole() || other.is_whole() {
            return self.0.clear();
        }
        for (name, inner) in other.0 {
            match self.0.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => known.merge(inner),
                None => self.0.push((name, inner)),
            }
        }
    }

    /// Appends a value that reads as `value` does, wherever the expression looks.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, value: &[u8]) {
        if self.is_whole() {
            append(out, value)
        } else {
            self.write_document(out, Parser::default().skim(value))
        }
    }

    pub fn write_document(&self, out: &mut Vec<u8>, value: Document<'_>) {
        match value.kind() {
            _ if self.is_whole() => append(out, value.json),
            Kind::Object => self
                .write_object(out, |out, name, inner| inner.write(out, value.get(name).unwrap_or_default())),
            Kind::Array => {
                self.write_array(out, value.len(), |out, index, inner| {
                    inner.write(out, value.member(index).value)
                });
            }
            _ => append(out, value.json),
        }
    }

    /// Appends an object of the wanted keys. `member` appends the value of one, or nothing.
    pub fn write_object(&self, out: &mut Vec<u8>, member: impl Fn(&mut Vec<u8>, &Name, &Self)) {
        out.push(b'{');
        for (name, inner) in &self.0 {
            let start = out.len();
            json::write::string(out, name.as_str());
            out.push(b':');
            let value_start = out.len();
            member(out, name, inner);
            if out.len() == value_start { out.truncate(start) } else { out.push(b',') }
        }
        close(out, b'}');
    }

    /// Appends an array of `length` elements, or only as far as the last wanted one.
    pub fn write_array(
        &self,
        out: &mut Vec<u8>,
        length: usize,
        element: impl Fn(&mut Vec<u8>, usize, &Self),
    ) {
        let index_of = |name: &Name| {
            name.as_str()
                .parse::<usize>()
                .ok()
                .filter(|_| name.as_str() == "0" || !name.as_str().starts_with(['0', '+']))
        };
        // A key that is no index, such as `length` or `map`, needs every element.
        let last = self
            .0
            .iter()
            .try_fold(0, |last, (name, _)| Some(index_of(name)?.max(last)))
            .filter(|_| !self.is_whole());
        out.push(b'[');
        for index in 0..last.map_or(length, |last| length.min(last.saturating_add(1))) {
            match self.0.iter().find(|(name, _)| index_of(name) == Some(index)) {
                _ if last.is_none() => element(out, index, &Self::default()),
                Some((_, inner)) => element(out, index, inner),
                None => out.push(b'0'),
            }
            out.push(b',');
        }
        close(out, b']');
    }
}
