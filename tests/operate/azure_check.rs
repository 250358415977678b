//! What is meant for real Azure, as far as it can be tried without it.

use hubcap_testkit::{Azurite, Process, peers};

use crate::support::Site;

#[test]
fn the_check_against_azure_passes_on_the_local_hub() {
    let (site, azurite) = (Site::to_file(""), Azurite::start());
    let mut check = peers::python();
    check
        .envs(site.project.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env("STORAGE_CONNECTION_STRING", azurite.connection_string())
        .arg(peers::repository().join("scripts/check_azure.py"))
        .args(["--hubcap", env!("CARGO_BIN_EXE_hubcap")]);
    assert!(Process::spawn(&mut check).wait().success().stdout.ends_with("14 of 14 cases hold\n"));
}

#[test]
fn the_kubernetes_example_holds_a_valid_configuration() {
    let manifest = std::fs::read_to_string(peers::repository().join("deploy/kubernetes.yaml")).unwrap();
    let config = manifest.split_once("hubcap.toml: |").unwrap().1.split_once("---").unwrap().0;
    Site::to_file("").project.config(config).run(&["validate", "--no-secrets"]).success();
}
