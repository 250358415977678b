//! Holds links to the memory budget, against a hub that sends all that it has credit for.

use fe2o3_amqp_types::performatives::Performative;

use super::tests::{Peer, transfer};
use super::*;
use crate::performative::WINDOW;
use crate::sessions::Protocol;

const MB: usize = 1 << 20;
const FAR: Duration = Duration::from_millis(80);

struct Partition {
    peer: Peer,
    credit: u32,
}

impl Partition {
    fn all(count: usize, budget: &Budget, known_event_bytes: Option<usize>) -> Vec<Self> {
        let accounts: Vec<_> = (0..count).map(|_| budget.account()).collect();
        let credit = |account| Credit::new(account, 100_000, FAR, known_event_bytes);
        accounts
            .into_iter()
            .map(|account| Self { peer: Peer::with_credit(credit(account), 0), credit: 0 })
            .collect()
    }

    fn credit(&mut self) -> u32 {
        for performative in self.peer.heard() {
            if let Performative::Flow(flow) = performative {
                assert_eq!(flow.incoming_window, WINDOW);
                self.credit = flow.link_credit.unwrap();
            }
        }
        self.credit
    }

    /// Sends `count` events in one read, whatever the credit, and says whether the link overflows.
    fn send(&mut self, count: u32, bytes: usize) -> bool {
        self.credit = self.credit().saturating_sub(count);
        let frame = transfer(Some(0), true, false, false, &vec![0; bytes]);
        (0..count).for_each(|_| self.peer.sends(&frame).unwrap());
        self.peer.link.after_read(&mut self.peer.out);
        self.peer.link.is_overflowing()
    }

    fn read_a_backlog(&mut self, bytes: usize) -> u32 {
        let credit = self.credit();
        assert!(!self.send(credit, bytes));
        self.peer.drain();
        credit
    }
}

#[test]
fn a_distant_backlog_is_asked_for_with_the_whole_budget_and_no_more() {
    for (count, bytes) in [(4, 200), (4, 6000), (32, 1024), (200, 20_000)] {
        let mut partitions = Partition::all(count, &Budget::new(32 * MB), None);
        let mut round_trip =
            || partitions.iter_mut().map(|partition| partition.read_a_backlog(bytes) as usize).sum();
        let events: [usize; 4] = std::array::from_fn(|_| round_trip());
        let asked_for = events[3] * (bytes + size_of::<hubcap_amqp::table::Received>());
        assert!((20 * MB..=32 * MB).contains(&asked_for), "{count} partitions of {bytes} bytes: {events:?}");
    }
}

#[test]
fn a_quiet_link_gives_its_share_back_and_keeps_some_credit() {
    for (bytes, floor_events) in [(1000, 1000..2000), (4 * MB, 1..2)] {
        let mut partitions = Partition::all(4, &Budget::new(32 * MB), None);
        let partition = &mut partitions[0];
        partition.read_a_backlog(1000);
        partition.send(1, bytes);
        partition.peer.drain();
        let Some(Chore::CheckQuiet(time)) = partition.peer.link.chore() else { panic!("it is not busy") };
        partition.peer.link.check_quiet(time, &mut partition.peer.out.bytes);
        assert!(floor_events.contains(&partition.credit()), "{}", partition.credit());
        assert_eq!(partition.peer.link.chore(), None);
    }
}

#[test]
fn when_sizes_jump_the_credit_falls_and_what_the_budget_cannot_hold_is_shed() {
    let mut partitions = Partition::all(4, &Budget::new(32 * MB), None);
    partitions.iter_mut().for_each(|partition| _ = partition.read_a_backlog(200));
    let mut kept = 0;
    for partition in &mut partitions {
        assert!(partition.credit() > 10_000);
        partition.send(1, MB);
        assert!(partition.credit() < 12);
        while !partition.send(1, MB) {}
        partition.peer.link.shed(&mut partition.peer.out);
        assert!(partition.peer.link.buffered() > 0);
        partition.send(3, MB);
        assert_eq!(partition.peer.link.wasted_bytes(), 3 * MB);
        kept += partition.peer.link.buffered();
    }
    assert!((32..=42).contains(&kept), "{kept}");
    let Peer { link, out } = &mut partitions[0].peer;
    let error = std::iter::repeat_with(|| link.take(&mut out.bytes)).find_map(Result::err).unwrap();
    assert_eq!(error.kind, ErrorKind::Overflow);
}

#[test]
fn where_a_share_is_under_one_event_links_take_turns() {
    let mut partitions = Partition::all(200, &Budget::new(32 * MB), Some(MB));
    let mut served = 0;
    while !partitions.is_empty() {
        let has_turn =
            |partition: &mut Partition| partition.peer.link.take_turn(&mut partition.peer.out.bytes);
        let mut turns: Vec<_> = partitions.extract_if(.., has_turn).collect();
        assert!((1..=32).contains(&turns.len()), "{}", turns.len());
        served += turns.iter_mut().map(|partition| partition.read_a_backlog(MB - 100)).sum::<u32>();
    }
    assert!(served >= 200);
}

#[test]
fn one_link_at_a_time_may_hold_an_event_larger_than_the_budget() {
    let mut partitions = Partition::all(2, &Budget::new(MB), None);
    assert!(!partitions[0].send(1, 5 * MB));
    assert!(partitions[1].send(1, 5 * MB));
    assert_eq!(partitions[0].peer.drain().len(), 1);
    assert!(!partitions[1].peer.link.is_overflowing());
}
