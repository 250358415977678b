use super::*;

/// `out` confirms at once, and `archive` commits when it is told to.
fn with_archive(rig: &Rig) -> FakeDestination {
    let archive = FakeDestination::default();
    archive.defer();
    rig.versions.change(|version| version.set("archive", &archive));
    archive
}

#[tokio::test(start_paused = true)]
async fn streamed_records_free_their_memory_and_hold_the_checkpoint() {
    let rig = Rig { memory: MemoryBudget::new(3 << 20), ..Rig::new(1) };
    let archive = with_archive(&rig);
    // In all, the records are sixteen times their part of the budget.
    rig.versions.change(|version| version.extra_records = 500);
    rig.hub.append(2000);
    let consumer = rig.start();
    pass(10).await;
    assert_eq!((rig.out.accepted(0).len(), rig.store.position(0)), (2000, None));
    pass(10).await;
    assert_eq!(blamed(&consumer), ["destination 'archive'"]);
    archive.commit(true);
    pass(6).await;
    assert_eq!((rig.store.position(0), blamed(&consumer)), (Some(1999), vec![]));
    assert_eq!(consumer.status().totals.events_done, 2000);
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_is_read_again_for_its_destination_alone() {
    let rig = Rig::new(1);
    let archive = with_archive(&rig);
    rig.versions.change(|version| version.rejects = vec![25]);
    let _consumer = rig.start();
    for succeeds in [true, false, false, true] {
        rig.hub.append(15);
        pass(10).await;
        archive.commit(succeeds);
        pass(10).await;
        assert_eq!(rig.store.position(0), archive.accepted(0).last().copied());
    }
    let all = Vec::from_iter((0..60).filter(|number| *number != 25));
    assert_eq!((archive.accepted(0), rig.out.accepted(0)), (all.clone(), all));
    assert_eq!(rig.store.letters().first(), Some(&(25, None)));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_a_reload_routes_away_before_it_is_read_again_is_not_lost() {
    let rig = Rig::new(1);
    let archive = with_archive(&rig);
    rig.versions.change(|version| version.bypassed = Some("out"));
    rig.hub.append(5);
    let _consumer = rig.start();
    pass(1).await;
    rig.versions.change(|version| version.bypassed = Some("archive"));
    pass(1).await;
    archive.commit(false);
    pass(10).await;
    assert_eq!((rig.out.accepted(0), rig.store.position(0)), (Vec::from_iter(0..5), Some(4)));
}

#[tokio::test(start_paused = true)]
async fn nor_is_it_if_the_commit_fails_while_the_reload_waits_for_it() {
    let (rig, successor) = (Rig::new(1), FakeDestination::default());
    let archive = with_archive(&rig);
    rig.versions.change(|version| version.bypassed = Some("out"));
    rig.hub.append(5);
    let _consumer = rig.start();
    pass(1).await;
    rig.versions.change(|version| {
        version.set("archive", &successor);
        version.bypassed = Some("archive");
    });
    pass(1).await;
    archive.commit(false);
    pass(10).await;
    assert_eq!((rig.out.accepted(0), rig.store.position(0)), (Vec::from_iter(0..5), Some(4)));
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_does_not_wait_behind_a_slower_one() {
    let rig = Rig::new(1);
    let archive = with_archive(&rig);
    rig.out.defer();
    rig.hub.append(5);
    let _consumer = rig.start();
    pass(1).await;
    archive.commit(true);
    rig.hub.append(5);
    pass(1).await;
    archive.commit(false);
    pass(1).await;
    assert!(rig.out.0.lock().is_flushed);
}

#[tokio::test(start_paused = true)]
async fn what_a_removed_destination_never_commits_becomes_dead_letters() {
    let rig = Rig::new(1);
    let archive = with_archive(&rig);
    rig.hub.append(2);
    let _consumer = rig.start();
    pass(1).await;
    rig.versions.change(|version| drop(version.destinations.remove("archive")));
    pass(20).await;
    archive.commit(false);
    pass(10).await;
    assert_eq!(rig.store.letters(), [0, 1].map(|number| (number, Some("archive".into()))));
    assert_eq!((rig.out.accepted(0), rig.store.position(0)), (vec![0, 1], Some(1)));
}
