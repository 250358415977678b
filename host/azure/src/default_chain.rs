//! Finds this machine's own identity: environment, workload identity, managed identity, then the Azure CLI.

use std::time::Duration;

use hubcap_net::Network;
use hubcap_settings::{Identity, Secret};

use crate::cloud::variable;
use crate::source::{Application, Proof, TokenProvider};
use crate::{Error, Token, authority};

/// Outside Azure, a request to the virtual machine endpoint often gets no answer at all.
const PROBE_DEADLINE: Duration = Duration::from_secs(2);

pub(crate) async fn sign_in(
    identity: &Identity,
    scope: &str,
    network: &Network,
) -> Result<(TokenProvider, Token), Error> {
    // An application that is set up and fails is reported: going on would sign in as somebody else.
    if let Some(application) = application(identity)? {
        let source = TokenProvider::Application(application);
        return source.sign_in(scope, network).await.map(|token| (source, token));
    }

    let managed = TokenProvider::Managed {
        client_id: identity.client_id.clone().or_else(|| variable("AZURE_CLIENT_ID")),
    };
    let attempt = managed.sign_in(scope, network);
    let outcome = if variable("IDENTITY_ENDPOINT").is_some() { attempt.await } else { probe(attempt).await };
    let no_managed_identity = match outcome {
        Ok(token) => return Ok((managed, token)),
        Err(error @ Error::Retry(_)) => return Err(error),
        Err(error) => error,
    };

    let cli =
        TokenProvider::Cli { tenant_id: identity.tenant_id.clone().or_else(|| variable("AZURE_TENANT_ID")) };
    match cli.sign_in(scope, network).await {
        Ok(token) => Ok((cli, token)),
        Err(no_cli) => Err(Error::refused(format!(
            "the default credential found no identity: none of AZURE_CLIENT_SECRET, \
             AZURE_CLIENT_CERTIFICATE_PATH and AZURE_FEDERATED_TOKEN_FILE is set; {no_managed_identity}; {no_cli}"
        ))),
    }
}

/// Tries an endpoint that may not exist, so that any failure means "not here".
async fn probe(attempt: impl Future<Output = Result<Token, Error>>) -> Result<Token, Error> {
    match tokio::time::timeout(PROBE_DEADLINE, attempt).await {
        Ok(outcome) => outcome.map_err(Error::refused),
        Err(_) => Err(Error::refused("no managed identity endpoint answered")),
    }
}

fn application(identity: &Identity) -> Result<Option<Application>, Error> {
    let secret = |name: &str| variable(name).map(|_| Secret::Env { env: name.into() });
    let file = |name: &str| variable(name).map(|path| Secret::File { file: path.into() });
    let password = secret("AZURE_CLIENT_CERTIFICATE_PASSWORD");
    let proof = secret("AZURE_CLIENT_SECRET")
        .map(Proof::Secret)
        .or_else(|| {
            file("AZURE_CLIENT_CERTIFICATE_PATH").map(|bundle| Proof::Certificate { bundle, password })
        })
        .or_else(|| file("AZURE_FEDERATED_TOKEN_FILE").map(Proof::FederatedToken));
    let Some(proof) = proof else { return Ok(None) };

    // A secret belongs to the application named beside it. A federated token can stand for several.
    let settings_first = matches!(proof, Proof::FederatedToken(_));
    let id = |setting: &Option<String>, name: &str| {
        let found = if settings_first {
            setting.clone().or(variable(name))
        } else {
            variable(name).or(setting.clone())
        };
        found.ok_or_else(|| {
            Error::invalid(format!("the environment holds an Azure credential, but {name} is not set"))
        })
    };
    let (tenant_id, client_id) =
        (id(&identity.tenant_id, "AZURE_TENANT_ID")?, id(&identity.client_id, "AZURE_CLIENT_ID")?);
    Application::new(authority(identity)?, &tenant_id, &client_id, proof).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_endpoint_that_is_silent_or_unreachable_lets_the_chain_go_on() {
        assert!(matches!(probe(std::future::pending()).await, Err(Error::Refused(_))));
        let unreachable = async { Err(Error::retry("no route")) };
        assert_eq!(probe(unreachable).await.unwrap_err(), Error::refused("no route"));
    }
}
