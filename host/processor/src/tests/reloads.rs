use hubcap_error::{Error, Reason};
use indexmap::IndexMap;

use super::*;
use crate::Pipelines;

#[tokio::test(start_paused = true)]
async fn a_new_version_and_destination_take_the_next_batch_on_the_same_link() {
    let (rig, added) = (Rig::new(1), FakeDestination::default());
    rig.out.hold();
    rig.hub.append(2);
    let _consumer = rig.start();
    pass(1).await;
    rig.versions.change(|version| {
        version.set("added", &added);
        version.drops = vec![0, 3];
    });
    rig.hub.append(2);
    pass(1).await;
    rig.out.release();
    assert_eq!((rig.out.accepted(0), added.accepted(0), rig.hub.attaches()), (vec![0, 1, 2], vec![2], 1));
}

#[tokio::test(start_paused = true)]
async fn a_removed_destination_drains_and_what_remains_becomes_dead_letters() {
    let (rig, removed) = (Rig::new(1), FakeDestination::default());
    rig.versions.change(|version| version.set("removed", &removed));
    removed.hold();
    rig.hub.append(12);
    let consumer = rig.start();
    pass(1).await;
    rig.versions.change(|version| drop(version.destinations.remove("removed")));
    pass(10).await;
    removed.confirm(0);
    assert_eq!(rig.store.letters(), []);
    pass(11).await;
    assert_eq!(rig.store.letters(), [10, 11].map(|number| (number, Some("removed".into()))));
    assert_eq!((removed.accepted(0).len(), rig.store.position(0), blamed(&consumer)), (10, Some(11), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_replaced_destination_drains_before_its_successor_gets_anything() {
    let (rig, successor) = (Rig::new(1), FakeDestination::default());
    rig.out.hold();
    rig.hub.append(12);
    let _consumer = rig.start();
    pass(1).await;
    rig.versions.change(|version| version.set("out", &successor));
    rig.hub.append(1);
    pass(10).await;
    rig.out.confirm(0);
    assert!(successor.accepted(0).is_empty());
    pass(11).await;
    assert_eq!(
        (successor.accepted(0), rig.store.letters(), rig.store.position(0)),
        (vec![10, 11, 12], vec![], Some(12))
    );
}

#[tokio::test(start_paused = true)]
async fn what_a_paused_destination_has_not_settled_is_shaped_again_for_it_alone() {
    for pauses_first in [true, false] {
        let (rig, good) = (Rig::new(1), FakeDestination::default());
        rig.versions.change(|version| version.set("good", &good));
        rig.out.hold();
        rig.hub.append(14);
        let consumer = rig.start();
        pass(1).await;
        rig.out.0.lock().held[0].1.ack.refuse(1, Reason::new("bad", None));
        rig.out.0.lock().held[0].1.ack.settle(0..7);
        for step in [pauses_first, !pauses_first] {
            match step {
                true => rig.out.fail(&Error::refused("too many refusals")),
                false => {
                    rig.versions.change(|version| (version.drops, version.rejects) = (vec![8, 12], vec![10]))
                }
            }
            pass(1).await;
        }
        assert_eq!(blamed(&consumer), ["destination 'out'"], "nothing has moved yet");
        rig.out.release();
        pass(6).await;
        assert_eq!((rig.out.accepted(0), good.accepted(0)), (vec![7, 9, 11, 13], Vec::from_iter(0..14)));
        assert_eq!(rig.store.letters(), [1, 10].map(|number| (number, Some("out".into()))));
        assert_eq!((rig.store.position(0), blamed(&consumer), rig.hub.attaches()), (Some(13), vec![], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_a_reload_routes_away_from_a_failing_destination_become_dead_letters() {
    let (rig, other) = (Rig::new(1), FakeDestination::default());
    rig.versions.change(|version| {
        version.set("other", &other);
        version.bypassed = Some("other");
    });
    rig.out.hold();
    rig.hub.append(2);
    let _consumer = rig.start();
    pass(1).await;
    rig.out.fail(&Error::retry("down"));
    rig.versions.change(|version| version.bypassed = Some("out"));
    pass(6).await;
    assert_eq!(rig.store.letters(), [0, 1].map(|number| (number, Some("out".into()))));
}

#[tokio::test(start_paused = true)]
async fn a_stop_while_a_removed_destination_drains_still_makes_its_dead_letters() {
    let (rig, removed) = (Rig::new(1), FakeDestination::default());
    rig.versions.change(|version| version.set("removed", &removed));
    removed.hold();
    rig.hub.append(2);
    let consumer = rig.start();
    pass(1).await;
    consumer.stop();
    rig.versions.change(|version| drop(version.destinations.remove("removed")));
    consumer.finished().await.unwrap();
    assert_eq!(rig.store.letters(), [0, 1].map(|number| (number, Some("removed".into()))));
}

#[tokio::test(start_paused = true)]
async fn a_transform_that_has_paused_goes_on_after_a_change() {
    let rig = Rig::new(1);
    rig.versions.change(|version| version.error = Some(("0", Error::invalid("broken"))));
    rig.hub.append(2);
    let consumer = rig.start();
    pass(1).await;
    assert_eq!(blamed(&consumer), ["the connector"]);
    rig.versions.change(|version| version.error = None);
    pass(1).await;
    assert_eq!((rig.out.accepted(0), blamed(&consumer)), (vec![0, 1], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_reload_starts_stops_and_restarts_only_the_pipelines_that_differ() {
    let rigs: IndexMap<_, _> = ["kept", "changed", "removed", "added"].map(|name| (name, Rig::new(1))).into();
    let (pipelines, start) = (Pipelines::default(), |&(name, _): &(&str, u8)| {
        Ok(rigs[name].start_as(name, ConsumeOptions::default()))
    });
    let wanted = |keys: &[(&'static str, u8)]| keys.iter().map(|key| (key.0.to_string(), *key)).collect();
    pipelines
        .change_to(wanted(&[("kept", 1), ("changed", 1), ("removed", 1)]), || Ok(()), start)
        .await
        .unwrap();
    rigs.values().for_each(|rig| rig.hub.append(1));
    pass(1).await;
    pipelines
        .change_to(wanted(&[("kept", 1), ("changed", 2), ("added", 1)]), || Ok(()), start)
        .await
        .unwrap();
    rigs.values().for_each(|rig| rig.hub.append(1));
    pass(1).await;
    let found = Vec::from_iter(rigs.values().map(|rig| (rig.hub.attaches(), rig.out.accepted(0))));
    assert_eq!(found, [(1, vec![0, 1]), (2, vec![0, 1]), (1, vec![0]), (1, vec![0, 1])]);
    assert_eq!(rigs["removed"].store.position(0), Some(0));
}

#[tokio::test(start_paused = true)]
async fn replacing_the_only_pipeline_does_not_end_the_run_and_a_refused_change_restores_it() {
    let (rig, pipelines) = (Rig::new(1), Pipelines::default());
    let (start, wanted) = (|(): &()| Ok(rig.start()), |name: &str| IndexMap::from([(name.to_owned(), ())]));
    pipelines.change_to(wanted("old"), || Ok(()), start).await.unwrap();
    let change = async {
        pass(1).await;
        pipelines.change_to(wanted("new"), || Err(Error::retry("too late")), start).await.unwrap_err();
        rig.hub.append(1);
        pass(1).await;
        pipelines.stop();
    };
    let (outcome, ()) =
        tokio::join!(async { pipelines.finished().await.map(|()| rig.out.accepted(0)) }, change);
    assert_eq!(outcome.unwrap(), [0]);
}
