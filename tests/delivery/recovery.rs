//! A hub that stalls, goes quiet, drops links or refuses tokens.

use std::time::Duration;

use hubcap_emulator::{Links, Refusal};
use hubcap_host::PartitionState;
use hubcap_testkit::{Flow, Relay};

use crate::gate::Gate;
use crate::rig::{HUB, Rig, assert_says, numbers, wait_until};

#[test]
fn a_link_with_a_backlog_and_no_progress_is_opened_again() {
    let rig = Rig::new(3);
    let instance = rig.connection("receive.watchdog_secs", 0.2).instance(Gate::Open);
    wait_until("the readers", || rig.shares() == [3]);
    rig.hub.stall_until_reattach(HUB, 2).unwrap();
    rig.send(2, 10);
    instance.wait_for_checkpoint(2, 9);
    assert_eq!(instance.seen(2), numbers(0..10));
}

#[test]
fn a_stall_that_lasts_fails_health_and_a_quiet_partition_does_not() {
    let rig = Rig::new(2);
    let instance = rig.connection("receive.watchdog_secs", 0.2).instance(Gate::Open);
    rig.hub.set_stalled(HUB, 1, true).unwrap();
    rig.send(1, 10);
    let stalled = instance.wait_for_partition(1, "a stall", |status| status.state == PartitionState::Stalled);
    assert_eq!(stalled.lag_events, Some(10));
    let status = instance.status();
    assert!(!status.healthy);
    assert_eq!(
        (status.partitions[0].state, &status.partitions[0].last_error),
        (PartitionState::Running, &None)
    );

    rig.hub.set_stalled(HUB, 1, false).unwrap();
    instance.wait_for_checkpoint(1, 9);
    wait_until("health", || instance.status().healthy);
}

#[test]
fn a_destination_that_confirms_nothing_fails_health() {
    let rig = Rig::new(1);
    let instance = rig.connection("receive.watchdog_secs", 0.2).instance(Gate::Shut);
    rig.send(0, 1);
    let status = instance.wait_for_partition(0, "a stall", |status| status.state == PartitionState::Stalled);
    assert_says(&status.last_error.unwrap(), "no confirmation");
    instance.open_gate();
    wait_until("health", || instance.status().healthy);
}

#[test]
fn lost_links_and_connections_lose_and_repeat_nothing() {
    let rig = Rig::new(1);
    let instance = rig.instance(Gate::Open);
    let faults: [&dyn Fn(); 6] = [
        &|| rig.hub.detach(Links::Receivers, None),
        &|| rig.hub.detach(Links::Receivers, Some(Refusal::detach_forced())),
        &|| rig.hub.detach(Links::Control, None),
        &|| rig.hub.close_connections(None),
        &|| rig.hub.close_connections(Some(Refusal::connection_forced())),
        &|| rig.hub.cut_connections(),
    ];
    for (round, fault) in (1..).zip(faults) {
        rig.send(0, 500);
        fault();
        rig.send(0, 500);
        instance.wait_for_checkpoint(0, 1000 * round - 1);
    }
    assert_eq!(instance.seen(0), numbers(0..6000));
}

#[test]
fn a_connection_that_is_open_and_dead_is_replaced() {
    let rig = Rig::new(1);
    let relay = Relay::start(rig.hub.port());
    rig.connection("custom_endpoint", format!("sb://127.0.0.1:{}", relay.port()))
        .connection("reconnect.idle_timeout_ms", 2000)
        .connection("reconnect.timeout_ms", 2000)
        // So that nothing but the idle timeout can notice.
        .connection("retry.request_timeout_ms", 3_600_000);
    let instance = rig.instance(Gate::Open);
    rig.send(0, 10);
    instance.wait_for_event(0, 9);

    let connections = relay.connections();
    relay.set_flow(Flow::BlackHole);
    rig.send(0, 10);
    wait_until("a new connection that is dead too", || relay.connections() > connections);
    relay.set_flow(Flow::Open);
    instance.wait_for_checkpoint(0, 19);
    assert_eq!(instance.seen(0), numbers(0..20));
}

#[test]
fn tokens_are_renewed_while_the_destination_is_blocked() {
    const LIFETIME: Duration = Duration::from_secs(8);
    let rig = Rig::new(2);
    let instance = rig.connection("token_lifetime_secs", LIFETIME.as_secs()).instance(Gate::Shut);
    (0..2).for_each(|partition| rig.send(partition, 1));
    (0..2).for_each(|partition| instance.wait_for_event(partition, 0));
    rig.hub.fail_put_tokens(1, Refusal::internal_error());
    std::thread::sleep(LIFETIME * 5 / 4);

    (0..2).for_each(|partition| rig.send(partition, 1));
    (0..2).for_each(|partition| instance.wait_for_event(partition, 1));
    let counters = rig.hub.counters();
    assert_eq!((counters.attaches, counters.connections, counters.refused_put_tokens), (2, 1, 1));
}

#[test]
fn a_new_token_that_the_hub_calls_expired_points_at_the_clock() {
    let rig = Rig::new(1);
    let instance = rig.instance(Gate::Open);
    rig.send(0, 1);
    instance.wait_for_event(0, 0);
    rig.hub.set_clock_skew(3 * 3600);
    instance.wait_for_partition(0, "advice", |status| {
        status.last_error.iter().any(|text| text.contains("clock"))
    });

    rig.hub.set_clock_skew(0);
    rig.send(0, 1);
    instance.wait_for_checkpoint(0, 1);
}
