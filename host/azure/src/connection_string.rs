//! Reads Event Hubs connection strings.

use hubcap_settings::Transport;
use secrecy::SecretString;
use url::Url;

use crate::Error;

/// A host and perhaps a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// In lower case; an IPv6 address keeps its brackets.
    pub host: String,
    /// The port, if one was written.
    pub port: Option<u16>,
}

impl Endpoint {
    /// The port that was written, or else the usual one.
    pub fn port_for(&self, tls: bool, transport: Transport) -> u16 {
        self.port.unwrap_or(match (transport, tls) {
            (Transport::Tcp, true) => 5671,
            (Transport::Tcp, false) => 5672,
            (Transport::Websocket, true) => 443,
            (Transport::Websocket, false) => 80,
        })
    }

    /// Reads `sb://host[:port][/]`, or the same without a scheme.
    pub fn parse(address: &str) -> Option<Self> {
        let authority = address.trim().split_once("://").map_or(address.trim(), |(_, rest)| rest);
        // A scheme that the URL standard knows gets its host checked, and this one's port is never ours.
        let url = Url::parse(&format!("ftp://{authority}")).ok()?;
        let bare = url.path() == "/" && url.query().is_none() && !authority.contains(['@', '#']);
        let host = url.host_str().filter(|host| bare && !host.contains(['=', ';']))?;
        Some(Self { host: host.to_owned(), port: url.port() })
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// A parsed connection string.
#[derive(Clone, Debug)]
pub struct ConnectionString {
    /// The namespace.
    pub endpoint: Endpoint,
    /// The hub, if the string names one.
    pub entity_path: Option<String>,
    /// `UseDevelopmentEmulator=true`: the only thing that turns TLS off.
    pub emulator: bool,
    /// Its `TransportType`, if it has one.
    pub transport: Option<Transport>,
    /// What signs in.
    pub access: Access,
}

/// The credential in a connection string.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Access {
    Key { name: String, key: SecretString },
    Signature(SecretString),
}

impl ConnectionString {
    /// Reads a connection string. No error repeats any part of it.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let invalid = |problem: &str| Error::invalid(format!("the connection string {problem}"));
        let mut pairs = Vec::new();
        for part in text.trim().trim_matches(['"', '\'']).split(';').filter(|part| !part.trim().is_empty()) {
            let (key, value) =
                part.split_once('=').ok_or_else(|| invalid("has a part that is not Key=Value"))?;
            pairs.push((key.trim(), value.trim()));
        }
        let get = |key: &str| {
            let found = pairs.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key));
            found.map(|(_, value)| *value).filter(|value| !value.is_empty())
        };
        let endpoint = match (get("Endpoint"), get("HostName")) {
            (Some(address), _) => Endpoint::parse(address)
                .ok_or_else(|| invalid("has an Endpoint that is not sb://host[:port]"))?,
            (None, Some(_)) => {
                return Err(invalid(
                    "is an IoT Hub's; use the Event Hub-compatible one under Built-in endpoints",
                ));
            }
            (None, None) => return Err(invalid("has no Endpoint")),
        };
        if get("Authentication").is_some() {
            return Err(invalid(
                "has an Authentication, which Hubcap takes from `auth` instead; in place of the string, set \
                 auth = \"managed_identity\", `namespace_host` and `event_hub`",
            ));
        }
        let transport = match get("TransportType").map(str::to_ascii_lowercase).as_deref() {
            None => None,
            Some("amqp" | "amqptcp") => Some(Transport::Tcp),
            Some("amqpwebsockets") => Some(Transport::Websocket),
            Some(_) => return Err(invalid("has a TransportType that is neither Amqp nor AmqpWebSockets")),
        };
        let access = match (get("SharedAccessKeyName"), get("SharedAccessKey"), get("SharedAccessSignature"))
        {
            (Some(name), Some(key), None) => Access::Key { name: name.to_owned(), key: key.into() },
            (None, None, Some(signature)) => Access::Signature(signature.into()),
            (_, _, Some(_)) => return Err(invalid("has both a key and a SharedAccessSignature")),
            (Some(_), None, None) => return Err(invalid("has no SharedAccessKey")),
            (None, Some(_), None) => return Err(invalid("has no SharedAccessKeyName")),
            (None, None, None) => {
                return Err(invalid("has neither a SharedAccessKey nor a SharedAccessSignature"));
            }
        };
        Ok(Self {
            endpoint,
            entity_path: get("EntityPath").map(str::to_owned),
            emulator: get("UseDevelopmentEmulator").is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
            transport,
            access,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn honours_the_host_and_port_of_an_emulator() {
        let text = " endpoint = sb://EventHubs_Emulator:5673/ ;SharedAccessKeyName=a;SharedAccessKey=b==;\
                    UseDevelopmentEmulator=true;EntityPath=readings;\r\n";
        let parsed = ConnectionString::parse(text).unwrap();
        assert_eq!(parsed.endpoint, Endpoint { host: "eventhubs_emulator".into(), port: Some(5673) });
        assert_eq!(parsed.entity_path.as_deref(), Some("readings"));
        assert!(parsed.emulator);
    }

    #[test]
    fn keeps_tls_on_loopback_without_the_emulator_flag() {
        let text = "Endpoint=sb://127.0.0.1:5672;SharedAccessKeyName=a;SharedAccessKey=b";
        assert!(!ConnectionString::parse(text).unwrap().emulator);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn never_shows_the_key(before in "(Endpoint=|sb://|host|;|=|:|/|\\PC){0,8}", after in "\\PC{0,8}") {
            let text = format!("{before}SharedAccessKeyName=a;SharedAccessKey=hunter2{after}");
            let shown = format!("{:?}", ConnectionString::parse(&text));
            prop_assert!(!shown.contains("hunter2"));
        }
    }
}
