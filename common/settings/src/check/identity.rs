//! Which sign-in keys go with which `auth`.

use crate::{Auth, Identity};

use super::address::{WEB, check_url};
use super::{Place, refuse_keys, require};

/// `auth = "..."`, for a message.
pub fn spelled(auth: Auth) -> String {
    format!("auth = {}", serde_json::json!(auth))
}

/// Whether `identity` signs in through Entra ID.
pub fn is_entra(identity: &Identity) -> bool {
    identity.auth.unwrap_or_default() != Auth::ConnectionString
}

pub fn check(place: &Place<'_>, identity: &Identity) {
    let auth = identity.auth.unwrap_or_default();
    let (secret, certificate) = (identity.client_secret.is_some(), identity.client_certificate.is_some());
    check_url(
        place,
        "authority_host",
        identity.authority_host.as_deref(),
        WEB,
        "https://login.microsoftonline.com",
    );
    if let Some(tenant) = &identity.tenant_id
        && !super::address::is_bare_host(tenant)
    {
        place
            .at("tenant_id")
            .report("`tenant_id` is not a directory's id", "Write its GUID or its domain name.");
    }
    if !certificate {
        let password = [("client_certificate_password", identity.client_certificate_password.is_some())];
        refuse_keys(place, &password, "without a certificate", "add `client_certificate`");
    }
    if auth != Auth::ServicePrincipal {
        let credentials = [("client_secret", secret), ("client_certificate", certificate)];
        let when = format!("with {}", spelled(auth));
        return refuse_keys(place, &credentials, &when, "set auth = \"service_principal\"");
    }
    if identity.tenant_id.is_none() {
        require(place, "tenant_id", &spelled(auth), "the id of the Entra ID directory");
    }
    if identity.client_id.as_deref().is_none_or(str::is_empty) {
        require(place, "client_id", &spelled(auth), "the id of the application");
    }
    match (secret, certificate) {
        (false, false) => place.report(
            format!("{} needs `client_secret` or `client_certificate`", spelled(auth)),
            "Add one, such as client_secret = { env = \"AZURE_CLIENT_SECRET\" }.",
        ),
        (true, true) => {
            place
                .at("client_certificate")
                .report("`client_secret` and `client_certificate` are both set", "Keep one.");
        }
        _ => {}
    }
}
