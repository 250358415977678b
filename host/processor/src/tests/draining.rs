use super::*;

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_what_is_delivered_and_checkpoints_it() {
    let rig = Rig::new(1);
    rig.out.hold();
    rig.hub.append(5);
    let consumer = rig.start();
    pass(1).await;
    consumer.stop();
    rig.hub.append(5);
    pass(10).await;
    rig.out.release();
    consumer.finished().await.unwrap();
    assert_eq!((rig.out.accepted(0).len(), rig.store.position(0)), (5, Some(4)));
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_times_out_checkpoints_only_what_was_confirmed() {
    let rig = Rig::new(1);
    rig.out.hold();
    rig.hub.append(20);
    let consumer = rig.start();
    pass(1).await;
    rig.out.confirm(0);
    let stopped_at = tokio::time::Instant::now();
    consumer.stop();
    consumer.finished().await.unwrap();
    assert_eq!(
        (stopped_at.elapsed().as_secs(), rig.store.position(0), rig.store.letters()),
        (15, Some(9), vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_bounded_run_waits_for_its_destinations_however_long_they_take() {
    let rig = Rig::new(1);
    rig.out.hold();
    rig.hub.append(5);
    let consumer = rig.start_as("me", until_end());
    pass(100).await;
    rig.hub.append(5);
    rig.out.release();
    consumer.finished().await.unwrap();
    assert_eq!(rig.store.position(0), Some(4));
}
