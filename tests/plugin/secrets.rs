//! Searches the memory of the connector's instances, inside a `hubcap run` that this test started.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hubcap_testkit::eventually;
use hubcap_testkit::mock::{Mock, Reply};

use crate::command::{CONNECTION, Plant};

/// Wasmtime reserves 4 GiB for each linear memory, and what is not in use of that stays unreadable.
const LEAST_RESERVE: u64 = 3 << 30;

/// The content of each linear memory of a process: the adjoining writable mappings before a reserve.
fn linear_memories(pid: u32) -> Vec<Vec<u8>> {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let (mut found, mut writable): (_, Range<u64>) = (Vec::new(), 0..0);
    for line in std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines() {
        let fields: Vec<&str> = line.splitn(4, [' ', '-']).collect();
        let [start, end] = [0, 1].map(|field| u64::from_str_radix(fields[field], 16).unwrap());
        if fields[2] == "rw" {
            writable = if writable.end == start { writable.start } else { start }..end;
        } else if writable.end == start && end - start >= LEAST_RESERVE {
            let mut bytes = vec![0; (writable.end - writable.start) as usize];
            memory.read_exact_at(&mut bytes, writable.start).unwrap();
            found.push(bytes);
        }
    }
    found
}

#[test]
fn no_secret_is_in_the_guests_memory_after_real_work() {
    let server = Mock::http(|_| Reply::new(200, r#"{"text":"Success","code":0}"#));
    let url = server.url();
    let config = format!(
        "{CONNECTION}
        [connections.idle]
        auth = 'service_principal'
        namespace_host = 'idle.test'
        event_hub = 'idle'
        tenant_id = 'tenant'
        client_id = 'client'
        client_secret = 'hidden-client-secret'
        proxy = 'http://user:hidden-password@proxy.test:3128'
        checkpoint = {{ store = 'blob', container = 'abc', connection_string = 'AccountName=lake;AccountKey=aGlkZGVuLWtleQ==' }}
        [functions.readings]
        type = 'consume'
        connection = 'plant'
        fields.note = '\"planted-in-a-setting\"'
        [functions.echo]
        type = 'send_event'
        connection = 'plant'
        payload = '{{\"echo\": ((n))}}'
        [destinations.hook]
        type = 'http'
        url = '{url}/hidden-path'
        headers = {{ inline = 'hidden-inline', variable = {{ env = 'HOOK_KEY' }} }}
        [destinations.splunk]
        type = 'splunk_hec'
        gzip = false
        url = '{url}'
        token = {{ file = 'token' }}
        [destinations.archive]
        type = 'file'
        path = 'out/readings.jsonl'
        [pipelines.readings]
        source = 'readings'
        to = ['hook', 'splunk', 'archive']
        routes = [{{ when = 'n == 0', to = 'echo' }}]
        allow_loop = true"
    );
    let plant = Plant::start(&config).with_env("HOOK_KEY", "hidden-variable");
    plant.write("token", "hidden-file");
    plant.append_numbers(0..100);
    let run = plant.start_run(&[]);
    plant.archived(101);
    plant.append(r#"{"text":"planted-in-an-event"}"#);
    let done = || plant.status()["pipelines"][0]["totals"]["eventsDone"].clone();
    eventually("every event to be delivered", || (done() == 102).then_some(()));
    let requests = format!("{:?}", server.requests());
    crate::assert_says(requests, &["hidden-path", "hidden-inline", "hidden-variable", "hidden-file"]);

    let memories = linear_memories(run.id());
    let holds =
        |text: &str| memories.iter().any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some());
    assert!(holds("planted-in-a-setting") && holds("planted-in-an-event"), "the search is blind");
    let key = plant.emulator.key();
    let hidden =
        ["client-secret", "password", "path", "inline", "variable", "file"].map(|it| format!("hidden-{it}"));
    for secret in
        hidden.iter().map(String::as_str).chain([&key, "aGlkZGVuLWtleQ", "SharedAccessSignature sr="])
    {
        assert!(!holds(secret), "the guest holds {secret}");
        assert!(!run.stderr().contains(secret), "the log holds {secret}");
    }
}
