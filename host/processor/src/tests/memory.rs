use super::*;

#[tokio::test(start_paused = true)]
async fn many_stuck_pipelines_hold_no_more_than_the_budget_and_one_event() {
    for event_bytes in [10_000, 100_000, 8_000_000] {
        let (memory, out) = (MemoryBudget::new(6 << 20), FakeDestination::default());
        out.hold();
        let start = |_| {
            let rig = Rig { memory: memory.clone(), ..Rig::new(1) };
            rig.versions.change(|version| {
                version.set("out", &out);
                version.extra_records = event_bytes / 8;
            });
            rig.hub.append(if event_bytes > 1 << 20 { 1 } else { 100 });
            rig.start()
        };
        let _consumers = Vec::from_iter((0..8).map(start));
        pass(5).await;
        assert!(
            (1 << 19..=(2 << 20) + event_bytes + 8).contains(&out.held_bytes()),
            "{event_bytes}: {}",
            out.held_bytes()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_pipeline_starves_no_other() {
    let stuck = Rig { memory: MemoryBudget::new(3 << 20), ..Rig::new(4) };
    stuck.versions.change(|version| version.extra_records = 500);
    stuck.out.hold();
    stuck.hub.append(2000);
    let _stuck = stuck.start();
    pass(5).await;
    let good = Rig { memory: stuck.memory.clone(), ..Rig::new(1) };
    good.versions.change(|version| version.extra_records = 500);
    good.hub.append(100);
    good.start_as("you", until_end()).finished().await.unwrap();
    assert_eq!(good.out.accepted(0), Vec::from_iter(0..100));
}
