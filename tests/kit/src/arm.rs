//! A stand-in for the consumer groups of Azure Resource Manager.

use std::ops::Deref;

use serde_json::json;

use crate::entra::Tokens;
use crate::mock::{Mock, Reply};

/// ARM with one hub, two groups to a page. It is also a [`Mock`].
///
/// It serves plain HTTP, which Hubcap allows on loopback, so a test need only trust Entra ID's certificate.
pub struct Arm(Mock);

impl Arm {
    /// The subscription.
    pub const SUBSCRIPTION_ID: &str = "44444444-4444-4444-8444-444444444444";
    /// The resource group.
    pub const RESOURCE_GROUP: &str = "plant-resources";
    /// What a token must be for.
    pub const SCOPE: &str = "https://management.azure.com/.default";
    /// When every group was made.
    pub const CREATED_AT: &str = "2026-03-01T08:00:00.12Z";
    /// When every group was changed.
    pub const UPDATED_AT: &str = "2026-04-01T09:00:00";

    /// Starts it, accepting `tokens`. `namespace` is the short name. A group's `userMetadata` is `about NAME`.
    pub fn start(tokens: &Tokens, namespace: &str, hub: &str, groups: &[&str]) -> Self {
        let (subscription, resource_group) = (Self::SUBSCRIPTION_ID, Self::RESOURCE_GROUP);
        let path = format!(
            "/subscriptions/{subscription}/resourceGroups/{resource_group}\
             /providers/Microsoft.EventHub/namespaces/{namespace}/eventhubs/{hub}/consumergroups"
        );
        let describe = |name: &&str| {
            let properties = json!({
                "createdAt": Self::CREATED_AT, "updatedAt": Self::UPDATED_AT, "userMetadata": format!("about {name}"),
            });
            json!({ "id": format!("{path}/{name}"), "name": name, "properties": properties })
        };
        let (groups, tokens): (Vec<_>, _) = (groups.iter().map(describe).collect(), tokens.clone());
        Self(Mock::http(move |request| {
            let token = request.header("authorization").strip_prefix("Bearer ").unwrap_or_default();
            if !tokens.is_valid(token, Self::SCOPE) {
                return Self::failure(401, "InvalidAuthenticationToken");
            }
            if request.parameter("api-version") != "2024-01-01" {
                return Self::failure(400, "InvalidApiVersionParameter");
            }
            if request.method != "GET" || !request.path.eq_ignore_ascii_case(&path) {
                return Self::failure(404, "ResourceNotFound");
            }
            let skip = request.parameter("$skip").parse().unwrap_or(0);
            let (host, next) = (request.header("host"), skip + 2);
            let link = (next < groups.len())
                .then(|| format!("http://{host}{path}?api-version=2024-01-01&$skip={next}"));
            let page: Vec<_> = groups.iter().skip(skip).take(2).collect();
            Reply::json(200, &json!({ "value": page, "nextLink": link }))
        }))
    }

    /// An error in ARM's form, for [`Mock::reply_next`].
    pub fn failure(status: u16, code: &str) -> Reply {
        Reply::json(status, &json!({ "error": { "code": code, "message": "The request failed." } }))
    }
}

impl Deref for Arm {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.0
    }
}
