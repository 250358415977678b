//! Each way of reaching out, as allowed and as denied.

use hubcap_config::{Config, Policy, REFUSED, Unset};
use serde_json::{Value, json};

use crate::{Folder, HUB};

/// A key of the policy, and one entry of its list.
type Grant<'a> = (&'a str, &'a str);

const PLANT: Grant = ("hosts", "plant.test:5671");
const ENTRA: Grant = ("hosts", "login.microsoftonline.com:443");
const OWN_IDENTITY: Grant = ("identity_hosts", "plant.test:5671");
const PROXY: Grant = ("hosts", "proxy.test:3128");
const STORAGE: &str = "DefaultEndpointsProtocol=https;AccountName=lake;AccountKey=a2V5;EndpointSuffix=test";
const MANAGED: &str = "auth = 'managed_identity'";
const PRINCIPAL: &str = "auth = 'service_principal'\ntenant_id = 't'\nclient_id = 'c'";

fn with_key(more: &str) -> String {
    format!("[connections.plant]\nconnection_string = '{HUB}'\n{more}")
}

fn with_entra(auth: &str, more: &str) -> String {
    format!("[connections.plant]\nnamespace_host = 'plant.test'\nevent_hub = 'readings'\n{auth}\n{more}")
}

fn policy(grants: &[Grant], without: Option<&Grant>) -> String {
    let mut policy = json!({});
    for grant @ (key, entry) in grants {
        let list = match key.strip_prefix("secrets.") {
            Some(name) => &mut policy["secrets"][name.trim_matches('"')]["hosts"],
            None => &mut policy[key],
        };
        let mut entries = list.as_array().cloned().unwrap_or_default();
        entries.extend((Some(grant) != without).then(|| Value::from(*entry)));
        *list = entries.into();
    }
    policy.to_string()
}

/// `grants` are enough, each of them is needed, and its refusal prints it as valid policy.
#[track_caller]
fn needs(config: &str, grants: &[Grant]) {
    let folder = Folder::new();
    for (name, secret) in [("hub", HUB), ("storage", STORAGE), ("hook", "https://hook.test/hidden")] {
        folder.write(name, secret);
    }
    folder.write("proxy", "http://user:hidden@proxy.test:3128");
    assert_eq!(folder.refusals(config, &policy(grants, None)), []);
    for grant @ (key, entry) in grants {
        let refusals = folder.refusals(config, &policy(grants, Some(grant)));
        assert!(!refusals.is_empty(), "{grant:?} was not needed");
        let line = match key.starts_with("secrets.") {
            true => format!("[{key}]\n    hosts = [\"{entry}\"]"),
            false => format!("{key} = [\"{entry}\"]"),
        };
        for refusal in refusals {
            let advice = refusal.fix.split_once("policy:").unwrap().1;
            assert_eq!(advice.trim(), folder.expand(&line));
            Policy::parse(advice).unwrap();
            assert!(refusal.message.starts_with(REFUSED) && refusal.line.is_some(), "{refusal}");
            assert!(!["a2V5", "hidden"].iter().any(|secret| refusal.to_string().contains(secret)));
        }
    }
}

#[test]
fn a_hub_on_the_port_of_its_transport() {
    needs(&with_key(""), &[PLANT]);
    needs(&with_key("transport = 'websocket'"), &[("hosts", "plant.test:443")]);
}

#[test]
fn a_custom_endpoint_is_where_the_secret_goes() {
    let config =
        "[connections.plant]\nconnection_string.file = 'hub'\ncustom_endpoint = 'sb://gate.test:444'";
    needs(config, &[("hosts", "gate.test:444"), ("secrets.\"ROOT/hub\"", "gate.test:444")]);
}

#[test]
fn a_proxy_and_the_host_behind_it() {
    needs(&with_key("proxy.file = 'proxy'"), &[PLANT, PROXY, ("secrets.\"ROOT/proxy\"", "proxy.test:3128")]);
}

#[test]
fn a_proxy_that_could_read_a_secret_must_be_one_of_its_hosts() {
    let splunk = |url: &str, more: &str| {
        let token = "token.env = 'HEC'\nproxy = 'http://proxy.test:3128'";
        format!("[destinations.d]\ntype = 'splunk_hec'\nurl = '{url}'\n{token}\n{more}")
    };
    let sealed = [("hosts", "splunk.test:8088"), PROXY, ("secrets.HEC", "splunk.test:8088")];
    let open = [&sealed[..], &[("secrets.HEC", "proxy.test:3128")]].concat();
    needs(&splunk("https://splunk.test:8088", ""), &sealed);
    needs(&splunk("http://splunk.test:8088", ""), &open);
    let pinned = format!("certificate_sha256 = '{}'", "ab".repeat(32));
    needs(&splunk("https://splunk.test:8088", &pinned), &open);
    let own_roots = [&open[..], &[("read_dirs", "ROOT/ca")]].concat();
    needs(&splunk("https://splunk.test:8088", "ca_file = 'ca/ca.pem'"), &own_roots);
}

#[test]
fn an_archive() {
    let archive = |keys: &str| format!("[destinations.d]\ntype = 'archive'\n{keys}");
    needs(&archive("location = 'vault'"), &[("write_dirs", "ROOT/vault")]);
    let account = "plant.blob.core.windows.net:443";
    needs(
        &archive("location = 'abfss://logs@plant.dfs.core.windows.net/raw'\nauth = 'managed_identity'"),
        &[("hosts", account), ("identity_hosts", account)],
    );
}

#[test]
fn a_ca_file() {
    needs(&with_key("ca_file = 'ca/ca.pem'"), &[PLANT, ("read_dirs", "ROOT/ca")]);
}

#[test]
fn a_client_secret_its_authority_and_its_token() {
    for (more, authority) in [("", ENTRA.1), ("authority_host = 'https://login.test'", "login.test:443")] {
        needs(
            &with_entra(PRINCIPAL, &format!("client_secret.env = 'APP'\n{more}")),
            &[PLANT, ("hosts", authority), ("secrets.APP", authority), ("secrets.APP", PLANT.1)],
        );
    }
}

#[test]
fn a_certificate_file_however_it_is_named() {
    let file = "secrets.\"ROOT/app.pem\"";
    for certificate in ["client_certificate = 'app.pem'", "client_certificate.file = 'app.pem'"] {
        needs(&with_entra(PRINCIPAL, certificate), &[PLANT, ENTRA, (file, ENTRA.1), (file, PLANT.1)]);
    }
}

#[test]
fn the_machines_own_identity() {
    needs(&with_entra(MANAGED, ""), &[PLANT, OWN_IDENTITY]);
    needs(&with_entra("auth = 'default_credential'", ""), &[PLANT, OWN_IDENTITY]);
}

#[test]
fn an_authority_that_the_configuration_picks_for_the_machines_identity() {
    for (more, authority) in [
        ("authority_host = 'https://login.test'", "login.test:443"),
        ("cloud = 'us_government'", "login.microsoftonline.us:443"),
    ] {
        let grants = [PLANT, OWN_IDENTITY, ("hosts", authority), ("identity_hosts", authority)];
        needs(&with_entra("auth = 'default_credential'", more), &grants);
    }
}

#[test]
fn identity_hosts_take_no_wildcard() {
    let problems = Policy::parse("identity_hosts = ['*.test']").unwrap_err().to_string();
    assert!(problems.contains("policy:1: identity_hosts: it takes no wildcard"), "{problems}");
}

#[test]
fn checkpoint_storage() {
    let (blob, lake) = ("[connections.plant.checkpoint]\nstore = 'blob'", "lake.blob.test:443");
    needs(
        &with_key(&format!("{blob}\nconnection_string.file = 'storage'")),
        &[PLANT, ("hosts", lake), ("secrets.\"ROOT/storage\"", lake)],
    );
    for account in ["account_name = 'lake'\nendpoint_suffix = 'test'", "endpoint = 'https://lake.blob.test'"]
    {
        needs(&with_key(&format!("{blob}\n{account}")), &[PLANT, ("hosts", lake), ("identity_hosts", lake)]);
    }
}

#[test]
fn resource_manager() {
    let management = "[connections.plant.management]\nsubscription_id = 's'\nresource_group = 'g'";
    for (more, arm) in [("", "management.azure.com:443"), ("endpoint = 'https://arm.test'", "arm.test:443")] {
        needs(&with_key(&format!("{management}\n{more}")), &[PLANT, ("hosts", arm), ("identity_hosts", arm)]);
    }
}

#[test]
fn a_file_destination() {
    needs("[destinations.d]\ntype = 'file'\npath = 'out/a.jsonl'", &[("write_dirs", "ROOT/out")]);
}

#[test]
fn an_http_destination_with_its_address_and_headers() {
    let hook = "hook.test:443";
    needs(
        "[destinations.d]\ntype = 'http'\nurl.file = 'hook'\nheaders.Authorization.env = 'HOOK'",
        &[("hosts", hook), ("secrets.\"ROOT/hook\"", hook), ("secrets.HOOK", hook)],
    );
}

#[test]
fn a_copy_to_another_hub() {
    let other = HUB.replace("plant.test", "other.test");
    let copy = "[destinations.d]\ntype = 'event_hub'\nconnection = 'other'";
    let more = format!("[connections.other]\nconnection_string = '{other}'\n{copy}");
    needs(&with_key(&more), &[PLANT, ("hosts", "other.test:5671")]);
}

#[test]
fn an_iceberg_catalog_and_warehouse() {
    let table = |more: &str| format!("[destinations.d]\ntype = 'iceberg'\ntable = 'a.b'\n{more}");
    let (catalog, lake) = ("catalog.test:443", "lake.blob.test:443");
    let (rest, in_azure) =
        ("catalog = 'rest'\nuri = 'https://catalog.test'", "warehouse = 'abfss://c@lake.dfs.test/w'");
    needs(
        &table("warehouse = 'lake/w'\nuri = 'sqlite://ROOT/db/catalog.db'"),
        &[("write_dirs", "ROOT/lake"), ("write_dirs", "ROOT/db")],
    );
    needs(&table(&format!("{rest}\ntoken.env = 'REST'")), &[("hosts", catalog), ("secrets.REST", catalog)]);
    needs(
        &table(&format!("{rest}\n{in_azure}")),
        &[("hosts", catalog), ("hosts", lake), ("identity_hosts", lake)],
    );
    needs(
        &table(&format!("{rest}\n{in_azure}\nstorage_connection_string.file = 'storage'")),
        &[("hosts", catalog), ("hosts", lake), ("secrets.\"ROOT/storage\"", lake)],
    );
}

#[test]
fn a_secret_that_is_not_granted_is_not_read() {
    let folder = Folder::new();
    folder.write("hub", HUB);
    for (secret, table) in [("file = 'hub'", "[secrets.\"ROOT/hub\"]"), ("env = 'PATH'", "[secrets.PATH]")] {
        let text = format!("[connections.plant]\nconnection_string.{secret}");
        let refusals = folder.refusals(&text, "hosts = ['plant.test']");
        assert!(matches!(&refusals[..], [only] if only.fix.contains(&folder.expand(table))), "{refusals:?}");
        let config = Config::from_file(folder.path("hubcap.toml")).unwrap();
        assert!(!config.redacted(&Policy::default(), Unset::Problem).secrets[0].is_set);
        assert!(config.redacted(&Policy::trusted(), Unset::Problem).secrets[0].is_set);
    }
}

#[test]
fn the_memory_budget() {
    let (folder, config) = (Folder::new(), "[runtime]\nmemory_budget_mb = 100");
    let refusals = folder.refusals(config, "");
    let advice = refusals[0].fix.split_once("policy:").unwrap().1;
    assert!(advice.contains("buffer_mb = 100"), "{advice}");
    assert_eq!(folder.refusals(config, advice), []);
    assert_eq!(folder.refusals("[runtime]\ndrain_timeout_secs = 1", "limits.buffer_mb = 8"), []);
}

#[test]
fn a_wildcard_grants_names_below_its_domain_on_its_port() {
    let folder = Folder::new();
    let is_granted = |url: &str| {
        let config = format!("[destinations.d]\ntype = 'http'\nurl = '{url}'");
        folder.refusals(&config, "hosts = ['*.hooks.test:443']").is_empty()
    };
    assert!(is_granted("https://a.hooks.test/x") && is_granted("https://A.b.HOOKS.test"));
    for url in [
        "https://hooks.test",
        "https://ahooks.test",
        "https://a.hooks.test:444",
        "http://a.hooks.test",
        "https://a.hooks.test.other.test",
        "https://a.hooks.test@other.test",
        "https://other.test/a.hooks.test",
        "https://other.test\\.hooks.test",
        "https://127.0.0.1",
    ] {
        assert!(!is_granted(url), "{url}");
    }
}

#[test]
fn a_misspelt_key_of_a_policy_is_an_error() {
    let problems = Policy::parse("hosts = []\n[limits]\nmemory = 1").unwrap_err().to_string();
    assert!(problems.starts_with("policy:3") && problems.contains("memory_mb"), "{problems}");
    assert!(Policy::parse("trusts_configuration = true").is_err());
}
