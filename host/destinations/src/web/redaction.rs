//! Takes the secrets of a request out of its reply, in each form in which a server may echo them.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::HeaderMap;
use url::{Position, Url};

const EXCERPT_BYTES: usize = 200;
/// A shorter piece of an address or a token, such as `api`, gives nothing away.
const SHORTEST_WORD: usize = 5;
/// A password is short, so its short pieces count too.
const SHORTEST_PASSWORD_WORD: usize = 2;

/// The texts to hide, longest first.
pub(super) struct Redactor(Vec<String>);

impl Redactor {
    pub fn new(url: &Url, headers: &HeaderMap, proxy: Option<&Url>) -> Self {
        let mut redactor = Self(Vec::new());
        redactor.hide(&url[Position::BeforePath..], SHORTEST_WORD);
        for url in [url]
            .into_iter()
            .chain(proxy)
            .filter(|url| !url.username().is_empty() || url.password().is_some())
        {
            let [user, password] = [url.username(), url.password().unwrap_or_default()].map(percent_decoded);
            redactor.hide_basic(&BASE64_STANDARD.encode(format!("{user}:{password}")));
        }
        for value in headers.values().map(|value| String::from_utf8_lossy(value.as_bytes())) {
            redactor.hide(&value, SHORTEST_WORD);
            if let Some((_, encoded)) =
                value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
            {
                redactor.hide_basic(encoded.trim());
            }
        }
        redactor.0.sort_by_key(|text| std::cmp::Reverse(text.len()));
        redactor
    }

    /// The start of `body` as one line of plain text, with no secret in it.
    pub fn excerpt(&self, body: &[u8]) -> String {
        let text = String::from_utf8_lossy(body).into_owned();
        let text = self.0.iter().fold(text, |text, secret| text.replace(secret, "***"));
        let start = text.get(..text.floor_char_boundary(EXCERPT_BYTES)).unwrap_or_default();
        start.replace(|c: char| c.escape_debug().len() > 1 && !"\"'\\".contains(c), " ").trim().to_owned()
    }

    /// Hides Basic credentials, both as they are sent and as the server reads them.
    fn hide_basic(&mut self, encoded: &str) {
        self.hide(encoded, SHORTEST_WORD);
        let Ok(decoded) = BASE64_STANDARD.decode(encoded) else { return };
        let decoded = String::from_utf8_lossy(&decoded);
        let (user, password) = decoded.split_once(':').unwrap_or(("", &decoded));
        self.hide(user, SHORTEST_WORD);
        self.hide(password, SHORTEST_PASSWORD_WORD.min(password.len().max(1)));
    }

    /// Hides `secret` whole and word by word, so that escaping its punctuation does not get it through.
    fn hide(&mut self, secret: &str, shortest: usize) {
        for part in secret.split(['/', '?', '&', '=']).chain([secret]) {
            for form in [part.to_owned(), percent_decoded(part)] {
                let words = form.split(|c: char| !c.is_ascii_alphanumeric()).chain([form.as_str()]);
                self.0.extend(words.filter(|word| word.len() >= shortest).map(str::to_owned));
                if form.len() >= shortest {
                    self.0.push(utf8_percent_encode(&form, NON_ALPHANUMERIC).to_string());
                }
            }
        }
    }
}

fn percent_decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn for_url(url: &str) -> Redactor {
        Redactor::new(&url.parse().unwrap(), &HeaderMap::new(), None)
    }

    #[test]
    fn an_address_is_hidden_when_it_is_echoed_decoded() {
        let redactor = for_url("http://host/hook/my%20private?sig=ab%2Bcd%2Fef%3D");
        assert_eq!(redactor.excerpt(b"no private hook for ab+cd/ef="), "no *** hook for ***");
    }

    #[test]
    fn the_passwords_of_an_address_and_its_proxy_are_hidden_in_every_form() {
        let (url, proxy) =
            ("http://me:a%22b3@host".parse().unwrap(), "http://me:xy%3C9z@proxy".parse().unwrap());
        let redactor = Redactor::new(&url, &HeaderMap::new(), Some(&proxy));
        let echo = format!(r#"a"b3 a\"b3 {} xy&lt;9z"#, BASE64_STANDARD.encode("me:a\"b3"));
        assert_eq!(redactor.excerpt(echo.as_bytes()), r#"*** a\"*** *** ***&lt;***"#);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_excerpt_is_short_plain_and_holds_no_secret(before: Vec<u8>, after: Vec<u8>) {
            let body = [&before, br"\/hook\/T0PSECRET".as_slice(), &after].concat();
            let text = for_url("http://host/hook/T0PSECRET").excerpt(&body);
            prop_assert!(text.len() <= EXCERPT_BYTES && !text.contains("T0P") && !text.contains(char::is_control));
        }
    }
}
