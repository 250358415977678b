//! Finds this machine's own identity: environment, workload identity, managed identity, then the Azure CLI.

use std::time::Duration;

use hubcap_net::Network;
use hubcap_settings::{Identity, Secret};

use crate::cloud::variable;
use crate::source::{Application, Proof, TokenProvider};
use crate::{Error, Token, authority};

const MACHINE_ENDPOINT: (&str, u16) = ("169.254.169.254", 80);
/// Outside Azure, a connection to that address often gets no answer at all.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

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
    let outcome = match variable("IDENTITY_ENDPOINT") {
        Some(_) => attempt.await,
        None => {
            if_present(&network.configured(None, None).map_err(Error::invalid)?, MACHINE_ENDPOINT, attempt)
                .await
        }
    };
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

/// Only the connect has a short limit. An endpoint that is there may be slow, and going on would sign in as somebody else.
async fn if_present(
    direct: &Network,
    (host, port): (&str, u16),
    attempt: impl Future<Output = Result<Token, Error>>,
) -> Result<Token, Error> {
    match tokio::time::timeout(CONNECT_DEADLINE, direct.connect(host, port)).await {
        Ok(Ok(_)) => attempt.await,
        _ => Err(Error::refused("no managed identity endpoint answered")),
    }
}

/// Under AKS workload identity a managed identity signs in with the federated token, at the cluster's own authority.
pub(crate) fn managed_identity(client_id: Option<String>) -> Result<TokenProvider, Error> {
    let Some(path) = variable("AZURE_FEDERATED_TOKEN_FILE") else {
        return Ok(TokenProvider::Managed { client_id });
    };
    let proof = Proof::FederatedToken(Secret::File { file: path.into() });
    application_with(proof, &Identity { client_id, ..Identity::default() }).map(TokenProvider::Application)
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
    proof.map(|proof| application_with(proof, identity)).transpose()
}

fn application_with(proof: Proof, identity: &Identity) -> Result<Application, Error> {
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
    Application::new(authority(identity)?, &tenant_id, &client_id, proof)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_an_endpoint_that_cannot_be_reached_lets_the_chain_go_on() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (endpoint, network) = (("127.0.0.1", listener.local_addr().unwrap().port()), Network::default());
        let slow_and_busy = async {
            tokio::time::sleep(CONNECT_DEADLINE + Duration::from_millis(200)).await;
            Err(Error::retry("HTTP 429"))
        };
        assert_eq!(
            if_present(&network, endpoint, slow_and_busy).await.unwrap_err(),
            Error::retry("HTTP 429")
        );

        drop(listener);
        assert!(matches!(
            if_present(&network, endpoint, std::future::pending()).await,
            Err(Error::Refused(_))
        ));
    }
}
