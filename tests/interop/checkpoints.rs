//! Hubcap and Microsoft's processors on one blob container.

use std::collections::BTreeSet;

use hubcap_testkit::peers::Sdk;
use hubcap_testkit::{Azurite, Process, Project, eventually};
use serde_json::{Value, json};

use crate::support::{LocalHub, project};

for_each_sdk!(hubcap_resumes_from_an_sdks_checkpoints, an_sdk_resumes_from_hubcaps_checkpoints);

const PARTITIONS: usize = 4;
const BALANCE_SECS: u32 = 1;
/// Long enough that a busy machine does not lose a partition by accident.
const EXPIRY_SECS: u32 = 20;

/// A partition's id and an event's body.
type Event = (String, String);

struct Shared {
    hub: LocalHub,
    azurite: Azurite,
    project: Project,
}

impl Shared {
    fn start() -> Self {
        let (hub, azurite) = (LocalHub::start(PARTITIONS), Azurite::start());
        azurite.create_container("checkpoints");
        let pipeline = format!(
            r#"
            [connections.hub.checkpoint]
            store = "blob"
            connection_string = "{}"
            container = "checkpoints"
            interval_secs = 0.1
            balance_interval_secs = {BALANCE_SECS}
            ownership_expiry_secs = {EXPIRY_SECS}
            [functions.all]
            type = "consume"
            [destinations.archive]
            type = "file"
            path = "out.jsonl"
            [pipelines.archive]
            source = "all"
            to = ["archive"]
            [functions.place]
            type = "send_event"
            payload = "((body))"
            partition_id = "((partition))"
            "#,
            azurite.connection_string()
        );
        Self { project: project(&hub.connection_string, &pipeline), hub, azurite }
    }

    /// Sends five events to each partition, and returns them sorted.
    fn send(&self, label: &str) -> Vec<Event> {
        let event = |number: usize| ((number / 5).to_string(), format!("{label} {}", number % 5));
        let events = Vec::from_iter((0..PARTITIONS * 5).map(event));
        let line = |(partition, body): &Event| format!("{}\n", json!({"partition": partition, "body": body}));
        let input = String::from_iter(events.iter().map(line));
        self.project.run_with_input(&["call", "place", "--input", "-"], input).success();
        events
    }

    fn start_processor(&self, sdk: Sdk) -> Process {
        sdk.spawn(&self.hub.request(json!({
            "op": "process",
            "storage": self.azurite.connection_string(),
            "container": "checkpoints",
            "balanceSecs": BALANCE_SECS,
            "expirySecs": EXPIRY_SECS,
        })))
    }

    /// Runs the SDK's processor until it has checkpointed `wanted`, and returns all that it read.
    fn process_through(&self, sdk: Sdk, wanted: &[Event]) -> Vec<Event> {
        let (mut processor, mut lines) = (self.start_processor(sdk), Vec::new());
        while !wanted.iter().all(|event| sorted(&lines).contains(event)) {
            lines.push(processor.next_line().parse().unwrap());
        }
        sorted(&processor.wait().success().json_lines())
    }

    /// What Hubcap's pipeline has written.
    fn archived(&self) -> Vec<Event> {
        sorted(&self.project.json_lines("out.jsonl"))
    }
}

fn sorted(lines: &[Value]) -> Vec<Event> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut events =
        Vec::from_iter(lines.iter().map(|line| (text(&line["partitionId"]), text(&line["body"]))));
    events.sort();
    events
}

fn hubcap_resumes_from_an_sdks_checkpoints(sdk: Sdk) {
    let shared = Shared::start();
    let before = shared.send("before");
    assert_eq!(shared.process_through(sdk, &before), before);

    let after = shared.send("after");
    shared.project.run(&["run", "--until-end"]).success();

    assert_eq!(shared.archived(), after);
}

fn an_sdk_resumes_from_hubcaps_checkpoints(sdk: Sdk) {
    let shared = Shared::start();
    let before = shared.send("before");
    shared.project.run(&["run", "--until-end"]).success();
    assert_eq!(shared.archived(), before);

    let after = shared.send("after");

    assert_eq!(shared.process_through(sdk, &after), after);
}

/// Both running at once.
struct Sharing<'a> {
    shared: &'a Shared,
    processor: Process,
    processed: Vec<Value>,
    rounds: usize,
}

impl Sharing<'_> {
    /// Sends a round of events and waits for them all. Returns the partitions on which Hubcap, then the
    /// processor, saw any of them.
    fn round(&mut self) -> [BTreeSet<String>; 2] {
        self.rounds += 1;
        let sent = self.shared.send(&format!("round {}", self.rounds));
        eventually("one side or the other to read every event", || {
            let lines = std::iter::from_fn(|| self.processor.try_next_line());
            self.processed.extend(lines.map(|line| line.parse::<Value>().unwrap()));
            let sides = [self.shared.archived(), sorted(&self.processed)];
            let is_complete = sent.iter().all(|event| sides.iter().any(|side| side.contains(event)));
            let partitions = |side: Vec<Event>| {
                side.into_iter()
                    .filter(|event| sent.contains(event))
                    .map(|(partition, _)| partition)
                    .collect()
            };
            is_complete.then(|| sides.map(partitions))
        })
    }

    /// Waits until Hubcap reads `count` partitions and the processor reads the rest.
    fn settle(&mut self, count: usize) -> [BTreeSet<String>; 2] {
        eventually(&format!("Hubcap to own {count} partitions"), || {
            let split = self.round();
            (split[0].len() == count && split[1].len() == PARTITIONS - count).then_some(split)
        })
    }
}

#[test]
fn hubcap_shares_partitions_with_a_running_javascript_processor() {
    let shared = Shared::start();
    let processor = shared.start_processor(Sdk::JavaScript);
    let mut sharing = Sharing { shared: &shared, processor, processed: Vec::new(), rounds: 0 };
    sharing.settle(0);

    let hubcap = shared.project.spawn(&["run"]);
    let split = sharing.settle(PARTITIONS / 2);
    for _ in 0..5 {
        std::thread::sleep(std::time::Duration::from_secs(BALANCE_SECS.into()));
        assert_eq!(sharing.round(), split, "a partition moved after the two had settled");
    }

    hubcap.terminate().success();
    let archived = shared.archived();
    let before_handover = sharing.processed.len();
    sharing.settle(0);
    let repeats =
        sorted(&sharing.processed[before_handover..]).into_iter().filter(|each| archived.contains(each));
    assert_eq!(Vec::from_iter(repeats), [], "the processor did not start from Hubcap's last checkpoints");
}

#[test]
fn a_javascript_processor_takes_its_share_from_a_running_hubcap() {
    let shared = Shared::start();
    let _hubcap = shared.project.spawn(&["run"]);
    let first = shared.send("first");
    eventually("Hubcap to read every partition", || (shared.archived() == first).then_some(()));

    let processor = shared.start_processor(Sdk::JavaScript);
    let mut sharing = Sharing { shared: &shared, processor, processed: Vec::new(), rounds: 0 };
    sharing.settle(PARTITIONS / 2);
    sharing.processor.wait().success();

    let last = shared.send("last");
    eventually("Hubcap to take the partitions back", || {
        let archived = shared.archived();
        last.iter().all(|event| archived.contains(event)).then_some(())
    });
}
