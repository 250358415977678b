//! The members of a record, as pieces of its own text.

use std::borrow::Cow;

use jiter::Jiter;

/// Both parts are JSON, exactly as the record has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Member<'a> {
    pub key: &'a str,
    pub value: &'a str,
}

/// Replaces `members` with those of `record`. Gives `None` if that is not an object that can be read.
pub(super) fn scan<'a>(record: &'a [u8], members: &mut Vec<Member<'a>>) -> Option<()> {
    let text = str::from_utf8(record).ok()?;
    cut(text, text, members).or_else(|| {
        // The parser refuses half a surrogate pair, which JSON allows. Other escapes of the same length
        // leave each member where it is.
        cut(text, &text.replace(r"\ud", r"\u0").replace(r"\uD", r"\u0"), members)
    })
}

/// Cuts `text` where `layout` has its members.
fn cut<'a>(text: &'a str, layout: &str, members: &mut Vec<Member<'a>>) -> Option<()> {
    members.clear();
    let (mut jiter, mut end) = (Jiter::new(layout.as_bytes()), 0);
    let mut has_more = jiter.next_object_bytes().ok()?.is_some();
    while has_more {
        let peek = jiter.peek().ok()?;
        let start = jiter.current_index();
        let key = text.get(end..start)?.trim_matches(|c| c != '"');
        jiter.known_skip(peek).ok()?;
        end = jiter.current_index();
        members.push(Member { key, value: text.get(start..end)? });
        has_more = jiter.next_key_bytes().ok()?.is_some();
    }
    jiter.finish().ok()
}

/// The text of `json`, if it is a string.
pub(super) fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let inside = json.strip_prefix('"')?.strip_suffix('"')?;
    if inside.contains('\\') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        Some(inside.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn half_a_surrogate_pair_spoils_only_its_own_member() {
        let mut members = Vec::new();
        scan(br#"{"cut":"a\ud83d","\uDC00":1,"whole":"\ud83d\ude00"}"#, &mut members).unwrap();
        assert_eq!(members[0], Member { key: r#""cut""#, value: r#""a\ud83d""# });
        assert_eq!((unquote(members[0].value), unquote(members[1].key)), (None, None));
        assert_eq!(unquote(members[2].value).unwrap(), "😀");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn members_keep_their_text(
            pairs in prop::collection::vec((any::<String>(), r#"-1\.50|1e400|123456789012345678901234|null|"a\\"é"|\[1, \{"b":2\}\]"#), 0..5),
            blank in " {0,2}",
        ) {
            let quoted: Vec<_> = pairs.iter().map(|(name, value)| (serde_json::to_string(name).unwrap(), value)).collect();
            let written: Vec<_> = quoted.iter().map(|(key, value)| format!("{blank}{key}{blank}:{blank}{value}{blank}")).collect();
            let (record, mut members) = (format!("{{{}}}\n", written.join(",")), Vec::new());
            prop_assert!(scan(record.as_bytes(), &mut members).is_some());
            let found = members.iter().map(|member| (unquote(member.key).unwrap().into_owned(), member.value.to_owned()));
            prop_assert_eq!(found.collect::<Vec<_>>(), pairs);
        }

        #[test]
        fn only_an_object_is_read(text in r#"\{?("a"|[:,1é"\\\[\]{} ]){0,8}"#) {
            let is_object = serde_json::from_str::<serde_json::Map<_, _>>(&text).is_ok();
            prop_assert_eq!(scan(text.as_bytes(), &mut Vec::new()).is_some(), is_object);
        }
    }
}
