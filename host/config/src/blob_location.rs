//! Where in Azure Storage an archive is.

use hubcap_settings::Archive;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::address::storage_endpoint;

/// A folder in a blob container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobLocation {
    /// The account's blob endpoint.
    pub endpoint: Url,
    /// The container.
    pub container: String,
    /// Empty, or the start of each blob's name with its final slash.
    pub folder: String,
}

impl BlobLocation {
    /// That of an archive whose `location` is an address. It reads the connection string, if there is one.
    pub fn of(archive: &Archive) -> Result<Self, String> {
        let endpoint = archive.storage_connection_string.clone().map(storage_endpoint).transpose()?;
        Self::parse(&archive.location, endpoint)
    }

    /// `given` is the endpoint of a connection string.
    fn parse(location: &str, given: Option<Url>) -> Result<Self, String> {
        let url = Url::parse(location).map_err(|error| format!("`location` is not an address: {error}"))?;
        let host = url.host_str().unwrap_or_default().to_lowercase().replacen(".dfs.", ".blob.", 1);
        // An emulator has the account's name in its path, and stands in for any account.
        let emulated =
            given.as_ref().map(|given| given.path().trim_matches('/')).filter(|name| !name.is_empty());
        let mut segments = url.path().split('/').filter(|segment| !segment.is_empty()).peekable();
        let container = match url.scheme() {
            "abfss" => Some(url.username()).filter(|name| !name.is_empty()),
            _ => {
                segments.next_if(|first| Some(*first) == emulated);
                segments.next()
            }
        };
        let container = container.ok_or("`location` names no container")?.to_owned();
        let folder = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy() + "/").collect();
        let endpoint = match &given {
            Some(given) if emulated.is_some() || given.host_str() == Some(&host) => given.clone(),
            Some(_) => {
                return Err("`location` and `storage_connection_string` name different accounts".into());
            }
            None => {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                Url::parse(&format!("https://{host}{port}"))
                    .map_err(|_| "`location` names no storage account")?
            }
        };
        Ok(Self { endpoint, container, folder })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(location: &str, endpoint: Option<&str>) -> Result<String, String> {
        let found = BlobLocation::parse(location, endpoint.map(|endpoint| endpoint.parse().unwrap()))?;
        Ok(format!("{} {} {}", found.endpoint, found.container, found.folder))
    }

    #[test]
    fn each_spelling_of_an_address_leads_to_the_same_folder() {
        let (account, emulator) = ("https://plant.blob.core.windows.net/", "http://127.0.0.1:1/dev");
        for location in [
            "abfss://logs@plant.dfs.core.windows.net/raw/a b",
            "https://Plant.blob.core.windows.net/logs/raw/a%20b/",
            "https://plant.dfs.core.windows.net/logs//raw/a b",
        ] {
            for endpoint in [None, Some(account), Some(emulator)] {
                assert_eq!(
                    place(location, endpoint).unwrap(),
                    format!("{} logs raw/a b/", endpoint.unwrap_or(account))
                );
            }
            assert!(
                place(location, Some("https://other.blob.core.windows.net"))
                    .unwrap_err()
                    .contains("different")
            );
        }
        assert_eq!(
            place("http://127.0.0.1:1/dev/logs", Some(emulator)).unwrap(),
            format!("{emulator} logs ")
        );
        assert!(place(account, None).unwrap_err().contains("no container"));
    }
}
