//! The addresses of the three clouds, and of their replacements.

use hubcap_settings::{Cloud, Identity};
use url::{Host, Url};

use crate::Error;

pub(crate) struct Addresses {
    authority: &'static str,
    pub arm: &'static str,
    pub arm_scope: &'static str,
    storage_suffix: &'static str,
}

pub(crate) fn addresses(cloud: Option<Cloud>) -> Addresses {
    match cloud.unwrap_or_default() {
        Cloud::Public => Addresses {
            authority: "https://login.microsoftonline.com",
            arm: "https://management.azure.com",
            arm_scope: "https://management.azure.com/.default",
            storage_suffix: "core.windows.net",
        },
        Cloud::UsGovernment => Addresses {
            authority: "https://login.microsoftonline.us",
            arm: "https://management.usgovcloudapi.net",
            arm_scope: "https://management.core.usgovcloudapi.net/.default",
            storage_suffix: "core.usgovcloudapi.net",
        },
        Cloud::China => Addresses {
            authority: "https://login.chinacloudapi.cn",
            arm: "https://management.chinacloudapi.cn",
            arm_scope: "https://management.chinacloudapi.cn/.default",
            storage_suffix: "core.chinacloudapi.cn",
        },
    }
}

/// What follows `{account}.blob.` in a storage account's host.
pub fn storage_suffix(cloud: Option<Cloud>) -> &'static str {
    addresses(cloud).storage_suffix
}

/// Where `identity` signs in: its `authority_host`, else its cloud's, else `AZURE_AUTHORITY_HOST`, else
/// the public cloud's.
///
/// The default chain sends this machine's own secret or federated token there, so check it before
/// using settings that someone else wrote.
pub fn authority(identity: &Identity) -> Result<Url, Error> {
    const VARIABLE: &str = "AZURE_AUTHORITY_HOST";
    let (setting, address) = match (&identity.authority_host, identity.cloud, variable(VARIABLE)) {
        (Some(address), ..) => ("authority_host", address.trim().to_owned()),
        (None, None, Some(address)) => (VARIABLE, address),
        (None, cloud, _) => ("cloud", addresses(cloud).authority.to_owned()),
    };
    let address = if address.contains("://") { address } else { format!("https://{address}") };
    let mut url = token_recipient(setting, &address)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or_else(|| Error::invalid(format!("{setting} must look like https://host[:port]")))?;
    url.set_path("");
    Ok(url)
}

/// Reads the `setting` that says where a token goes. It must be HTTPS, unless it is on this machine.
pub fn token_recipient(setting: &str, address: &str) -> Result<Url, Error> {
    let is_local = |url: &Url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    };
    Url::parse(address.trim())
        .ok()
        .filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_local(url)))
        .filter(|url| url.username().is_empty() && url.password().is_none())
        .filter(|url| url.query().is_none() && url.fragment().is_none())
        .ok_or_else(|| {
            Error::invalid(format!(
                "{setting} must look like https://host[:port], with no user or query; \
                 http:// is for loopback only"
            ))
        })
}

/// An environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
