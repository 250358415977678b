use hubcap_error::Error;

use super::*;

#[tokio::test(start_paused = true)]
async fn two_instances_share_the_partitions_and_miss_no_event() {
    let rig = Rig::new(4);
    let other = Rig { store: rig.store.elsewhere(), ..rig.clone() };
    let _consumers = (rig.start(), other.start_as("you", ConsumeOptions::default()));
    for _ in 0..60 {
        rig.hub.append(1);
        pass(1).await;
    }
    assert_eq!(rig.store.owners(), ["me", "me", "you", "you"]);
    for partition in 0..4 {
        assert_eq!(std::collections::BTreeSet::from_iter(rig.out.accepted(partition)).len(), 60);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_cannot_reach_the_store_stops_reading_when_its_claims_expire() {
    let rig = Rig::new(1);
    let other = Rig { store: rig.store.elsewhere(), ..rig.clone() };
    let consumer = rig.start();
    pass(1).await;
    *rig.store.error.lock() = Some(Error::retry("no route"));
    pass(60).await;
    rig.hub.append(3);
    pass(1).await;
    assert_eq!((rig.out.accepted(0), blamed(&consumer)), (vec![], vec!["the checkpoint store".into()]));
    let _successor = other.start_as("you", ConsumeOptions::default());
    pass(1).await;
    assert_eq!((rig.out.accepted(0), rig.store.owners()), (vec![0, 1, 2], vec!["you".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_stop_releases_the_partitions_for_the_next_instance() {
    let rig = Rig::new(2);
    let (other, consumer) = (Rig { store: rig.store.elsewhere(), ..rig.clone() }, rig.start());
    pass(1).await;
    consumer.stop();
    consumer.finished().await.unwrap();
    assert_eq!(rig.store.owners(), ["", ""]);
    let _successor = other.start_as("you", ConsumeOptions::default());
    pass(1).await;
    assert_eq!(rig.store.owners(), ["you", "you"]);
}

#[tokio::test(start_paused = true)]
async fn a_local_store_that_is_taken_away_stops_the_reading() {
    let rig = Rig::new(1);
    let consumer = rig.start();
    pass(1).await;
    *rig.store.error.lock() = Some(Error::refused("the folder was deleted"));
    pass(10).await;
    rig.hub.append(3);
    pass(1).await;
    assert_eq!((rig.out.accepted(0), blamed(&consumer)), (vec![], vec!["the checkpoint store".into()]));
}
