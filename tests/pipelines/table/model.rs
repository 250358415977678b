//! Random pipelines through random histories. Whatever happens, no record is lost and no masked value gets out.
//!
//! `HUBCAP_MODEL_SEEDS` sets how many histories are tried.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use hubcap_testkit::hec::Hec;
use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Process, Signal, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{LOCAL, Lake, count_files};
use crate::support::{COPY, Message, Rig, binary, numbers, parse_lines, string};

/// Every version masks each place that holds this.
const SECRET: &str = "s3cr3t-person";
const DESTINATIONS: [&str; 5] = ["file", "http", "splunk", "copy", "table"];
const PARTITIONS: usize = 2;

/// One state of the configuration.
#[derive(Clone, Debug)]
struct Version {
    /// Records whose id leaves this remainder of 7 are dropped.
    drops: Option<usize>,
    fields: Vec<(&'static str, &'static str)>,
    always: Vec<&'static str>,
    /// Where records go whose id is even, and where the others do.
    routes: Option<[&'static str; 2]>,
}

impl Version {
    fn random(random: &mut Rng) -> Self {
        let mut fields = Vec::new();
        // The first throws the secret itself, and the second throws where a record lacks `a`.
        fields.extend(random.bool().then_some(("risky", "id % 13 ? 0 : lacking[email]")));
        fields.push(("x", if random.bool() { "a.b" } else { "a?.b" }));
        fields.push(("email", random.choice(["'***'", "undefined", "email.replace(/.*@/, '*@')"]).unwrap()));
        for path in ["users[*].email", "__partitionKey", "__properties.email"] {
            fields
                .push((path, random.choice(["'***'", "undefined", "__value.replace(/.*@/, '*@')"]).unwrap()));
        }
        fields.extend(
            random.bool().then_some(("all", "JSON.stringify([__record, __properties, __partitionKey])")),
        );
        let mut always = Vec::from_iter(DESTINATIONS.into_iter().filter(|_| random.bool()));
        let routes = (always.is_empty() || random.bool()).then(|| {
            let mut routes = ["table", random.choice(["http", "http", "file"]).unwrap()];
            always.retain(|name| !routes.contains(name));
            random.shuffle(&mut routes);
            routes
        });
        Self { drops: random.bool().then(|| random.usize(..2)), fields, always, routes }
    }

    /// Where a record goes. A dropped one goes nowhere.
    fn destinations(&self, id: usize) -> Vec<&'static str> {
        match self.drops == Some(id % 7) {
            true => Vec::new(),
            false => self.always.iter().copied().chain(self.routes.map(|routes| routes[id % 2])).collect(),
        }
    }
}

/// What the HTTP destination has accepted, and whether it is down.
#[derive(Default)]
struct Hook {
    is_down: bool,
    accepted: String,
}

struct World {
    rig: Rig,
    random: Rng,
    splits: bool,
    hec: Hec,
    server: Mock,
    hook: Arc<Mutex<Hook>>,
    versions: Vec<Version>,
    /// The ids of the records in each event, by partition and sequence number.
    events: BTreeMap<(usize, usize), Vec<usize>>,
    /// Every log, status and page of metrics.
    said: String,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, hook) = (Rng::with_seed(seed), Arc::<Mutex<Hook>>::default());
        let state = hook.clone();
        let server = Mock::http(move |request| {
            let mut hook = state.lock();
            if hook.is_down {
                return Reply::new(503, request.body.clone());
            }
            hook.accepted += &request.body;
            Reply::new(200, "")
        });
        let (rig, splits, hec) = (Rig::new(PARTITIONS), random.bool(), Hec::start());
        rig.project.write("v2.wasm", [hubcap_host::Host::EMBEDDED_CONNECTOR, b"\0\x03\x02v2"].concat());
        let mut world = Self {
            rig,
            random,
            splits,
            hec,
            server,
            hook,
            versions: Vec::new(),
            events: BTreeMap::new(),
            said: String::new(),
        };
        world.reconfigure();
        world
    }

    fn reconfigure(&mut self) {
        let version = Version::random(&mut self.random);
        let mut steps = String::from(if self.splits { "split = 'records'\n" } else { "" });
        steps.extend(version.drops.map(|remainder| format!("filter = 'id % 7 != {remainder}'\n")));
        steps.extend(
            version.fields.iter().map(|(path, expression)| format!("fields.{path:?} = {expression:?}\n")),
        );
        let routes = version.routes.map(|[even, odd]| {
            format!("routes = [{{ when = 'id % 2 == 0', to = '{even}' }}]\notherwise = '{odd}'")
        });
        let rest = format!(
            "to = {:?}\nraw_to = 'raw'\n{}\n\
             [destinations.raw]\ntype = 'file'\npath = 'raw.jsonl'\n\
             [destinations.file]\ntype = 'file'\npath = 'out.jsonl'\n\
             [destinations.http]\ntype = 'http'\nurl = '{}'\n\
             [destinations.splunk]\ntype = 'splunk_hec'\nurl = '{}'\ntoken = '{}'\n\
             metadata = ['partitionKey', 'properties', 'systemProperties']\n\
             [destinations.table]\n{LOCAL}columns = {{ id = 'long' }}{COPY}",
            version.always,
            routes.unwrap_or_default(),
            self.server.url(),
            self.hec.url(),
            Hec::TOKEN
        );
        self.rig.configure(&steps, &rest);
        self.versions.push(version);
    }

    /// Stores a burst of events. With `odd_ones`, some lack a field or are not what the pipeline expects.
    fn send(&mut self, odd_ones: bool) {
        let address = format!("{SECRET}@example.com");
        for _ in 0..self.random.usize(5..20) {
            let first = self.events.values().map(Vec::len).sum::<usize>();
            let ids = Vec::from_iter(first..first + if self.splits { self.random.usize(1..4) } else { 1 });
            let record =
                |id| json!({ "id": id, "a": { "b": 1 }, "email": address, "users": [{ "Email": address }] });
            let mut records = Vec::from_iter(ids.iter().map(record));
            let oddity = self.random.usize(..if odd_ones { 16 } else { 1 });
            match oddity {
                1 | 2 => drop(records[0].as_object_mut().unwrap().remove("a")),
                3 => records[0]["users"] = records[0]["users"].to_string().into(),
                _ => {}
            }
            let body =
                if self.splits { json!({ "records": records }) } else { records.remove(0) }.to_string();
            let body = match oddity {
                4 => json!(body).to_string(),
                5 => format!("[{body}]"),
                6 => body.replace('}', ""),
                _ => body,
            };
            let key = self
                .random
                .choice([("x-opt-partition-key", string(&address)), ("x-opt-kafka-key", binary(&address))]);
            let partition = self.random.usize(..PARTITIONS);
            let number = self.events.keys().filter(|(other, _)| *other == partition).count();
            Message {
                annotations: &[key.unwrap()],
                fields: &[],
                properties: &[("email", string(&address))],
                body: body.as_bytes(),
            }
            .store(&self.rig, partition);
            self.events.insert((partition, number), ids);
        }
    }

    fn start(&self) -> Process {
        let run = self.rig.project.spawn(&["run", "--listen", "127.0.0.1:0", "--log-level", "debug"]);
        eventually("the run to answer", || (self.rig.project.run(&["status"]).code == Some(0)).then_some(()));
        run
    }

    fn look_at(&mut self, run: &Process) {
        let announcement = run.wait_for_stderr("Console: ");
        let mut metrics = std::net::TcpStream::connect(announcement.split('/').nth(2).unwrap()).unwrap();
        metrics.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        metrics.read_to_string(&mut self.said).unwrap();
        self.said += &self.rig.project.run(&["status", "--json"]).success().stdout;
    }

    fn live_through_a_history(&mut self) {
        let mut run = self.start();
        for _ in 0..12 {
            self.send(true);
            std::thread::sleep(Duration::from_millis(self.random.u64(..400)));
            self.look_at(&run);
            match self.random.usize(..9) {
                kind @ 0..3 => {
                    run.signal(Signal::KILL);
                    self.said += &run.wait().stderr;
                    if kind > 0 {
                        self.reconfigure();
                    }
                    run = self.start();
                }
                3 | 4 => self.hook.lock().is_down ^= true,
                5 | 6 => {
                    let reloads = |run: &Process| run.stderr().matches("reloaded").count();
                    let before = reloads(&run);
                    self.reconfigure();
                    run.signal(Signal::HUP);
                    eventually("the reload", || (reloads(&run) > before).then_some(()));
                }
                7 => {
                    let flag = self.random.choice(["--auto-rollback", "--force"]).unwrap();
                    self.said += &self.rig.project.run(&["swap", "v2.wasm", flag]).success().stderr;
                }
                _ => self.said += &self.rig.project.run(&["rollback"]).stderr,
            }
        }
        run.signal(Signal::KILL);
        self.said += &run.wait().stderr;
        self.hook.lock().is_down = false;
        self.said += &self.rig.run_to_end().stderr;
    }

    /// Counters end with their process, so they are held to the model over one last run.
    fn check_that_drops_are_counted(&mut self) {
        let before = self.events.clone();
        self.send(false);
        let last = self.versions.last().unwrap();
        let new = self.events.iter().filter(|(event, _)| !before.contains_key(event));
        let dropped = new.filter(|(_, ids)| ids.iter().all(|id| last.destinations(*id).is_empty())).count();
        let log = self.rig.run_to_end().stderr;
        assert!(log.contains(&format!(" dropped={dropped} ")), "{dropped} should be dropped: {log}");
        self.said += &log;
    }

    /// What each destination holds: the ids, and all of it as text.
    fn outputs(&self) -> BTreeMap<&'static str, (Vec<usize>, String)> {
        let listed = |records: Vec<Value>, id: &str| (numbers(&records, id), json!(records).to_string());
        let has_table = count_files(&self.rig, "metadata", ".json") > 1;
        let rows = if has_table {
            Lake::of(&self.rig).read()["rows"].as_array().unwrap().clone()
        } else {
            Vec::new()
        };
        BTreeMap::from([
            ("file", listed(self.rig.project.json_lines("out.jsonl"), "/body/id")),
            (
                "http",
                (
                    numbers(&parse_lines(&self.hook.lock().accepted), "/body/id"),
                    format!("{:?}", self.server.requests()),
                ),
            ),
            ("splunk", listed(self.hec.state().events.clone(), "/event/id")),
            ("copy", listed(self.rig.copies(), "/body/id")),
            ("table", listed(rows, "/id")),
        ])
    }

    fn check(&self) {
        let position = |record: &Value| {
            (
                record["partitionId"].as_str().unwrap().parse().unwrap(),
                record["sequenceNumber"].as_u64().unwrap() as usize,
            )
        };
        let (outputs, raw) = (self.outputs(), self.rig.project.json_lines("raw.jsonl"));
        let letters = BTreeSet::from_iter(self.rig.dead_letters().iter().map(position));
        assert!(letters.len() < self.events.len() * 3 / 4, "too few events were delivered to tell anything");
        for (event, ids) in self.events.iter().filter(|(event, _)| !letters.contains(event)) {
            for id in ids {
                let has_arrived = |version: &Version| {
                    version.destinations(*id).iter().all(|name| outputs[name].0.contains(id))
                };
                assert!(
                    self.versions.iter().any(has_arrived),
                    "record {id} of event {event:?} is lost: {:#?}",
                    self.versions
                );
            }
        }
        let in_table = &outputs["table"].0;
        assert!(
            self.splits || BTreeSet::from_iter(in_table).len() == in_table.len(),
            "the table has duplicates"
        );

        assert!(BTreeSet::from_iter(raw.iter().map(position)).iter().eq(self.events.keys()));
        assert!(raw.iter().all(|envelope| envelope["body"].as_str().unwrap().contains(SECRET)));
        for (name, text) in
            outputs.iter().map(|(name, (_, text))| (*name, text)).chain([("what was said", &self.said)])
        {
            let leak = text.find(SECRET).map(|at| &text[at.saturating_sub(300)..at]);
            assert!(leak.is_none(), "the secret is in {name}, after: {leak:?}");
        }
    }
}

#[test]
fn no_history_loses_a_record_or_leaks_a_masked_value() {
    for seed in 0..std::env::var("HUBCAP_MODEL_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        eprintln!("history {seed}");
        let mut world = World::new(seed);
        world.live_through_a_history();
        world.check_that_drops_are_counted();
        world.check();
    }
}
