//! What every store must do.

use futures_util::future::join_all;
use hubcap_store::{Advance, Checkpoint, DeadLetter, Store};

use crate::{assert_fails, at, letter, position};

pub async fn check(store: &dyn Store) {
    checkpoints_only_go_forward(store).await;
    dead_letters_are_stored_once_and_in_order(store).await;
}

async fn checkpoints_only_go_forward(store: &dyn Store) {
    assert!(store.checkpoints().await.unwrap().is_empty());
    assert_eq!(store.checkpoint("0").await, Ok(None));
    for checkpoint in [Checkpoint::before_first(Some(1000)), at(0), at(500), at(500)] {
        assert_eq!(store.advance("0", &checkpoint).await, Ok(Advance::Written));
    }
    let stored = store.checkpoint("0").await.unwrap().unwrap();
    assert!(stored.written_at.is_some());
    assert_eq!(Checkpoint { written_at: None, ..stored.clone() }, at(500));
    assert_eq!(store.advance("0", &at(19)).await, Ok(Advance::Behind(stored.clone())));
    assert_eq!(store.checkpoints().await.unwrap(), [("0".to_owned(), stored)].into());

    store.reset("0", &at(7)).await.unwrap();
    assert_eq!(position(store, "0").await, Some(7));
    let in_a_newer_hub = Checkpoint { hub_created_at: Some(2000), ..at(2) };
    assert_eq!(store.advance("0", &in_a_newer_hub).await, Ok(Advance::Written));
    assert!(matches!(store.advance("0", &at(900)).await, Ok(Advance::Behind(_))));
    assert_fails!(store.reset("0", &Checkpoint::default()).await, Invalid, "sequence number");

    let racing = [3, 8, 1, 6, 2].map(at);
    assert!(
        join_all(racing.iter().map(|checkpoint| store.advance("1", checkpoint)))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(position(store, "1").await, Some(8));
}

pub async fn all_letters(store: &dyn Store) -> Vec<DeadLetter> {
    let mut letters = Vec::new();
    for id in store.dead_letter_groups().await.unwrap() {
        letters.extend(store.dead_letters(&id).await.unwrap());
    }
    letters
}

async fn dead_letters_are_stored_once_and_in_order(store: &dyn Store) {
    let for_splunk = DeadLetter { target: Some("splunk".into()), ..letter("2", 100) };
    let in_a_newer_hub = DeadLetter { hub_created_at: Some(2000), ..letter("2", 9) };
    for batch in [
        vec![letter("10", 1), letter("2", 10), letter("2", 9), letter("2", 9)],
        vec![letter("2", 10), letter("2", 100), for_splunk.clone()],
        vec![letter("2", 9), letter("2", 100), in_a_newer_hub.clone()],
        vec![],
    ] {
        store.add_dead_letters(&batch).await.unwrap();
    }
    let expected =
        [letter("2", 9), letter("2", 10), letter("2", 100), for_splunk, in_a_newer_hub, letter("10", 1)];
    assert_eq!(all_letters(store).await, expected);

    let groups = store.dead_letter_groups().await.unwrap();
    store.replace_dead_letters(&groups[0], &expected[1..2]).await.unwrap();
    for _ in 0..2 {
        store.replace_dead_letters(&groups[3], &[]).await.unwrap();
    }
    assert_eq!(all_letters(store).await, expected[1..5]);
    assert_eq!(store.dead_letters(&groups[3]).await, Ok(Vec::new()));
    store.add_dead_letters(&expected).await.unwrap();
    assert_eq!(all_letters(store).await, expected);
    assert_fails!(store.replace_dead_letters("../partition-0.json", &[]).await, Invalid, "not a group");
}
