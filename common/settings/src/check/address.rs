//! The forms of hosts and addresses. The host parses them in full; this catches the usual slips offline.

use super::Place;

/// Whether `text` is a host name with no scheme, port or path.
pub fn is_bare_host(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// The host of `host` or `host:port`, if both are well formed.
pub fn host_of(authority: &str) -> Option<&str> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => {
            (host, port.parse::<u16>().ok().filter(|port| *port > 0))
        }
        _ => (authority, Some(1)),
    };
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_host =
        in_brackets.map_or(is_bare_host(host), |address| address.parse::<std::net::Ipv6Addr>().is_ok());
    port.and(is_host.then_some(host))
}

/// Checks that `key` holds an address with one of `schemes`, and with no user or password.
pub fn check_url(place: &Place<'_>, key: &str, url: Option<&str>, schemes: &[&str], example: &str) {
    let Some(url) = url else { return };
    let authority = url.trim().split_once("://").and_then(|(scheme, rest)| {
        rest.split(['/', '?', '#'])
            .next()
            .filter(|_| schemes.iter().any(|known| known.eq_ignore_ascii_case(scheme)))
    });
    if authority.and_then(host_of).is_none() {
        place.at(key).report(
            format!("`{key}` is not an address of the right form"),
            format!("Write it as {example}."),
        );
    }
}

/// The schemes of a web address.
pub const WEB: &[&str] = &["https", "http"];
