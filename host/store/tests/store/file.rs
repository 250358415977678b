use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hubcap_net::Network;
use hubcap_settings::{Connection, StoreKind};
use hubcap_store::{Access, ConfigId, Error, Owner, Scope, Set, Sets, Store};
use tempfile::TempDir;

use crate::contract::{self, all_letters};
use crate::{assert_fails, at, letter, position, scope};

async fn set_of(state: &Path, config: &str, scope: &Scope) -> Set {
    let owner = Owner {
        config: ConfigId::Named(config.into()),
        is_function: false,
        readers: Vec::new(),
        destinations: serde_json::Value::Null,
    };
    Sets::read(state, &owner, scope).await.unwrap().own(None)
}

async fn open(state: impl AsRef<Path>, scope: Scope, access: Access) -> Result<Arc<dyn Store>, Error> {
    let set = set_of(state.as_ref(), "plant", &scope).await;
    hubcap_store::open(&Connection::default(), &scope, set, &Network::default(), access).await
}

fn everything_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| [everything_in(&path), vec![path]].concat()).collect()
}

#[tokio::test]
async fn the_file_store_keeps_the_contract_and_outlives_its_process() {
    let state = TempDir::new().unwrap();
    let store = open(&state, scope(), Access::Exclusive).await.unwrap();
    contract::check(&*store).await;
    assert!(!store.is_shared());
    let (checkpoints, letters) = (store.checkpoints().await, all_letters(&*store).await);
    drop(store);

    let store = open(&state, Scope { group: "$default".into(), ..scope() }, Access::Exclusive).await.unwrap();
    store.add_dead_letters(&letters[1..3]).await.unwrap();
    assert_eq!((store.checkpoints().await, all_letters(&*store).await), (checkpoints, letters));
}

#[tokio::test]
async fn the_memory_store_forgets_its_checkpoints_but_not_its_dead_letters() {
    let (state, network, mut connection) =
        (TempDir::new().unwrap(), Network::default(), Connection::default());
    connection.checkpoint.store = StoreKind::Memory;
    let (scope, set) = (scope(), set_of(state.path(), "plant", &scope()).await);
    let open = || hubcap_store::open(&connection, &scope, set.clone(), &network, Access::Exclusive);
    let (first, second) = (open().await.unwrap(), open().await.unwrap());
    assert!(everything_in(state.path()).is_empty());
    contract::check(&*first).await;
    assert!(second.checkpoints().await.unwrap().is_empty());
    assert_eq!(all_letters(&*second).await, all_letters(&*first).await);
}

#[tokio::test]
async fn one_process_holds_the_folder_and_others_may_inspect_it() {
    let state = TempDir::new().unwrap();
    let inspector = open(&state, scope(), Access::Inspect).await.unwrap();
    assert_eq!(inspector.ownership().await, Ok(Vec::new()));
    assert!(everything_in(state.path()).is_empty());

    let runner = open(&state, scope(), Access::Exclusive).await.unwrap();
    let process = format!("process {}", std::process::id());
    assert_fails!(open(&state, scope(), Access::Exclusive).await, Refused, &process);
    runner.advance("0", &at(5)).await.unwrap();
    runner.claim("1", "runner", None).await.unwrap().unwrap();
    runner.add_dead_letters(&[letter("0", 4)]).await.unwrap();

    let owners: Vec<_> =
        inspector.ownership().await.unwrap().into_iter().map(|record| record.owner).collect();
    assert_eq!(owners, [&process, "runner"]);
    assert_eq!(position(&*inspector, "0").await, Some(5));
    assert_fails!(inspector.reset("0", &at(1)).await, Invalid, "inspection");
    inspector.replace_dead_letters(&inspector.dead_letter_groups().await.unwrap()[0], &[]).await.unwrap();
    assert_eq!(all_letters(&*runner).await, []);

    drop(runner);
    assert_eq!(inspector.ownership().await, Ok(Vec::new()));
    open(&state, scope(), Access::Exclusive).await.unwrap();
}

#[tokio::test]
async fn each_scope_has_its_own_checkpoints_and_dead_letters() {
    let state = TempDir::new().unwrap();
    let other = || "other".to_owned();
    for scope in [
        scope(),
        Scope { host: other(), ..scope() },
        Scope { hub: other(), ..scope() },
        Scope { group: other(), ..scope() },
        Scope { pipeline: "arch-ive".into(), ..scope() },
    ] {
        let store = open(&state, scope, Access::Exclusive).await.unwrap();
        assert_eq!((position(&*store, "0").await, all_letters(&*store).await), (None, Vec::new()));
        store.advance("0", &at(1)).await.unwrap();
        store.add_dead_letters(&[letter("0", 1)]).await.unwrap();
    }
    let store = set_of(state.path(), "other", &scope()).await.open(Access::Exclusive).await.unwrap();
    assert_eq!((position(&*store, "0").await, all_letters(&*store).await), (None, Vec::new()));
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_an_error_until_it_is_reset() {
    let state = TempDir::new().unwrap();
    let store = open(&state, scope(), Access::Exclusive).await.unwrap();
    store.advance("0", &at(5)).await.unwrap();
    let file =
        everything_in(state.path()).into_iter().find(|path| path.ends_with("partition-0.json")).unwrap();
    let good = fs::read_to_string(&file).unwrap();
    for (contents, problem) in [
        ("", "damaged"),
        (&good[..good.len() / 2], "damaged"),
        (r#"{"version":1,"data":{}}"#, "no position"),
        (r#"{"version":2,"data":[]}"#, "version 2"),
    ] {
        fs::write(&file, contents).unwrap();
        assert_fails!(store.checkpoint("0").await, Refused, problem, "partition-0.json");
        assert_fails!(store.checkpoints().await, Refused, problem);
        assert_fails!(store.advance("0", &at(6)).await, Refused, problem);
    }
    store.reset("0", &at(3)).await.unwrap();
    assert_eq!(position(&*store, "0").await, Some(3));
    fs::write(&file, format!("\u{feff}{good}\r\n")).unwrap();
    assert_eq!(position(&*store, "0").await, Some(5));
}

#[tokio::test]
async fn odd_names_stay_inside_a_private_folder() {
    let outer = TempDir::new().unwrap();
    let (state, odd) = (outer.path().join("a/b/c/state"), "../../../Odd\\name");
    let store = open(&state, Scope { pipeline: odd.into(), hub: odd.into(), ..scope() }, Access::Exclusive)
        .await
        .unwrap();
    store.advance(odd, &at(1)).await.unwrap();
    store.add_dead_letters(&[letter(odd, 1)]).await.unwrap();
    assert!(store.checkpoints().await.unwrap().contains_key(odd));
    assert_eq!(all_letters(&*store).await, [letter(odd, 1)]);
    for path in everything_in(outer.path()) {
        assert!(path.starts_with(&state) || state.starts_with(&path), "{path:?}");
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0, "{path:?}");
    }
}
