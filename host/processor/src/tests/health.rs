use hubcap_error::{Cause, Error};
use hubcap_net::BadEndpoint;

use super::*;
use crate::PartitionState;

#[tokio::test(start_paused = true)]
async fn a_quiet_hub_is_healthy_and_a_frozen_one_is_named_within_twenty_seconds() {
    let rig = Rig::new(2);
    let consumer = rig.start();
    pass(601).await;
    assert!(blamed(&consumer).is_empty());
    rig.hub.0.send_modify(|hub| hub.is_frozen = true);
    pass(16).await;
    assert_eq!(blamed(&consumer), ["hub 'readings'"]);
    assert!(consumer.status().partitions.iter().all(|partition| partition.state == PartitionState::Stalled));
    rig.hub.0.send_modify(|hub| hub.is_frozen = false);
    pass(1).await;
    assert!(blamed(&consumer).is_empty());
}

#[tokio::test(start_paused = true)]
async fn it_is_not_ready_until_the_hub_is_first_reached() {
    let rig = Rig::new(1);
    rig.hub.0.send_modify(|hub| hub.is_frozen = true);
    let consumer = rig.start();
    pass(11).await;
    assert_eq!((consumer.status().ready, blamed(&consumer)), (false, vec!["hub 'readings'".into()]));
    rig.hub.0.send_modify(|hub| hub.is_frozen = false);
    pass(1).await;
    assert!(consumer.status().ready && blamed(&consumer).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_silent_destination_fails_health_through_every_timeout_until_it_delivers() {
    let (rig, good) = (Rig::new(1), FakeDestination::default());
    rig.versions.change(|version| version.set("good", &good));
    rig.out.hold();
    rig.hub.append(5);
    let consumer = rig.start();
    pass(14).await;
    assert!(blamed(&consumer).is_empty());
    for second in 14..200 {
        pass(1).await;
        if second % 60 == 0 {
            rig.out.fail(&Error::retry("timed out"));
        }
        assert_eq!(blamed(&consumer), ["destination 'out'"], "after {second} s");
    }
    let [good, out] = &consumer.status().destinations[..] else { unreachable!() };
    assert_eq!((good.lag_events, good.errors, good.records, out.lag_events, out.errors), (0, 0, 5, 5, 3));
    assert!(out.last_error_at.is_some() && good.last_delivery_at.is_some());
    rig.out.release();
    pass(1).await;
    let status = consumer.status();
    assert!(
        status.healthy
            && status.partitions[0].last_error.is_none()
            && status.destinations[1].last_error.is_none()
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_destination_is_healthy_while_it_makes_progress() {
    let rig = Rig::new(1);
    rig.out.hold();
    rig.hub.append(10);
    let consumer = rig.start();
    for record in 0..10 {
        pass(10).await;
        assert!(blamed(&consumer).is_empty());
        rig.out.0.lock().held[0].1.ack.settle(record..record + 1);
    }
    pass(6).await;
    assert_eq!(rig.store.position(0), Some(9));
}

#[tokio::test(start_paused = true)]
async fn a_bad_address_ends_a_bounded_run_and_pauses_any_other() {
    let (rig, error) =
        (Rig::new(1), Error::Refused(Cause::new("no such host").with_source(BadEndpoint::UnknownHost)));
    rig.hub.0.send_modify(|hub| hub.error = Some(error.into()));
    assert!(rig.start_as("me", until_end()).finished().await.is_err());
    let consumer = rig.start();
    pass(1).await;
    assert_eq!(consumer.status().problems[0].state, PartitionState::Paused);
    rig.hub.0.send_modify(|hub| hub.error = None);
    pass(2).await;
    assert!(consumer.status().ready && blamed(&consumer).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_retries_holds_nothing_that_another_needs() {
    let rig = Rig::new(2);
    rig.versions.change(|version| version.error = Some(("0", Error::retry("the look-up is down"))));
    rig.hub.append(3);
    let consumer = rig.start();
    pass(16).await;
    assert_eq!((rig.out.accepted(0), rig.out.accepted(1)), (vec![], vec![0, 1, 2]));
    assert_eq!(blamed(&consumer), ["the connector"]);
    rig.versions.edit(|version| version.error = None);
    pass(2).await;
    assert_eq!((rig.out.accepted(0), blamed(&consumer)), (vec![0, 1, 2], vec![]));
}
