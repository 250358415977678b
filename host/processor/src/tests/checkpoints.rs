use super::*;

#[tokio::test(start_paused = true)]
async fn a_checkpoint_follows_the_unbroken_run_of_confirmations() {
    let rig = Rig::new(1);
    rig.out.hold();
    rig.hub.append(30);
    let _consumer = rig.start();
    pass(1).await;
    rig.out.confirm(2);
    rig.out.confirm(0);
    pass(6).await;
    assert_eq!(rig.store.position(0), Some(9));
    rig.out.confirm(0);
    pass(6).await;
    assert_eq!(rig.store.position(0), Some(29));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_waits_for_every_destination() {
    let (rig, slow) = (Rig::new(1), FakeDestination::default());
    rig.versions.change(|version| version.set("slow", &slow));
    slow.hold();
    rig.hub.append(5);
    let _consumer = rig.start();
    pass(11).await;
    assert_eq!((rig.out.accepted(0).len(), rig.store.position(0)), (5, None));
    slow.release();
    pass(6).await;
    assert_eq!(rig.store.position(0), Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_waits_until_the_dead_letters_are_stored() {
    let rig = Rig::new(1);
    rig.versions.change(|version| version.rejects = vec![2]);
    rig.store.state.lock().letters_fail = true;
    rig.hub.append(5);
    let consumer = rig.start();
    pass(20).await;
    assert_eq!(rig.store.position(0), None);
    assert_eq!(blamed(&consumer), ["the dead letter store"]);
    rig.store.state.lock().letters_fail = false;
    pass(7).await;
    assert_eq!((rig.store.position(0), rig.store.letters()), (Some(4), vec![(2, None)]));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_delivery_is_read_again_from_the_last_confirmed_event() {
    let rig = Rig::new(1);
    rig.out.hold();
    rig.hub.append(30);
    let _consumer = rig.start();
    pass(1).await;
    rig.out.confirm(0);
    drop(rig.out.0.lock().held.remove(0));
    pass(1).await;
    rig.out.release();
    pass(6).await;
    assert_eq!((rig.out.accepted(0), rig.store.position(0)), (Vec::from_iter(0..30), Some(29)));
}

#[tokio::test(start_paused = true)]
async fn a_restart_resumes_after_the_checkpoint() {
    let rig = Rig::new(2);
    for _ in 0..2 {
        rig.hub.append(15);
        rig.start_as("me", until_end()).finished().await.unwrap();
    }
    assert_eq!([rig.out.accepted(0), rig.out.accepted(1)], [Vec::from_iter(0..30), Vec::from_iter(0..30)]);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_is_further_on_is_never_overwritten() {
    let rig = Rig::new(1);
    rig.hub.append(5);
    let _consumer = rig.start();
    pass(1).await;
    let ahead = hubcap_store::Checkpoint { sequence_number: Some(100), ..Default::default() };
    rig.store.state.lock().checkpoints.insert("0".into(), ahead);
    pass(30).await;
    assert_eq!(rig.store.position(0), Some(100));
}

#[tokio::test(start_paused = true)]
async fn a_transform_that_never_commits_is_reported() {
    let rig = Rig::new(1);
    rig.versions.change(|version| version.never_commits = true);
    rig.hub.append(5);
    let error = rig.start_as("me", until_end()).finished().await.unwrap_err();
    assert!(error.to_string().contains("did not commit"), "{error}");
    let consumer = rig.start();
    pass(16).await;
    assert_eq!(blamed(&consumer), ["the connector"]);
}
