//! Avro that `fastavro` and Microsoft's encoder wrote.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_amqp::write;
use hubcap_testkit::entra::AppService;
use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Process, eventually, peers};
use serde_json::{Value, json};

use crate::support::{Message, Rig, encoded};

const FILE: &str = "type = 'file'\npath = 'out.jsonl'\nformat = 'body'";
const RECORD: &str = concat!(
    r#"{"nothing":null,"flag":true,"small":-2147483648,"longs":[9223372036854775807,-9223372036854775808,9007199254740993],"#,
    r#""single":0.1,"double":0.3333333333333333,"bytes":"AP8=","text":"é \"\n😀","state":"OFF","fixed":"YWI=","#,
    r#""map":{"a":null,"b":"c"},"list":{"next":{"next":null}},"price":-12345678901234567890123.4500,"fee":0.005,"#,
    r#""id":"00000000-0000-0000-0000-000000000001","day":"9999-12-31","clock":"23:59:59.999999","#,
    r#""before":"1969-12-31T23:59:59.500Z","at":"2027-01-02T10:05:00.123456Z"}"#,
    "\n"
);

static WRITTEN: LazyLock<Value> = LazyLock::new(|| {
    Process::spawn(peers::python().arg(peers::repository().join("tests/peers/avro_writer.py")))
        .wait()
        .success()
        .json()
});

fn written(form: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(WRITTEN[form].as_str().unwrap()).unwrap()
}

fn store_typed(rig: &Rig, content_type: &str) {
    Message {
        fields: &[(6, encoded(|out| write::symbol(out, content_type)))],
        body: &written("azure"),
        ..Message::default()
    }
    .store(rig, 0);
}

fn reasons(rig: &Rig) -> Vec<String> {
    rig.dead_letters().iter().map(|letter| letter["reason"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn containers_of_each_codec_and_single_records_read_back_exactly() {
    let rig = Rig::simple("decode = 'avro'\navro_schema = 'reading.avsc'", FILE);
    rig.project.write("reading.avsc", format!("\u{feff}{:#}", WRITTEN["schema"]));
    rig.append(["null", "deflate", "snappy", "zstandard", "single"].map(written));
    rig.append([&written("single")[..20], &written("deflate")[..written("deflate").len() - 1]]);
    rig.run_to_end();
    assert_eq!(rig.project.read("out.jsonl"), RECORD.repeat(9));
    let [short, cut] = reasons(&rig).try_into().unwrap();
    assert!(short.contains("ends too soon") && cut.contains("cut short"), "{short} {cut}");
}

#[test]
fn azures_registry_is_asked_once_and_holds_the_partition_while_it_is_down() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let (identity, content_type) = (AppService::start(), WRITTEN["contentType"].as_str().unwrap());
    let (tokens, known) =
        (identity.tokens().clone(), content_type.replace("avro/binary+", "/$schemaGroups/$schemas/"));
    let registry =
        Mock::http(move |request| match request.header("authorization").trim_start_matches("Bearer ") {
            _ if !IS_UP.load(Ordering::SeqCst) => Reply::new(503, "down"),
            token if !tokens.is_valid(token, "https://eventhubs.azure.net/.default") => Reply::new(401, ""),
            _ if request.path == known && request.parameter("api-version") == "2022-10" => {
                Reply::json(200, &WRITTEN["schema"])
            }
            _ => Reply::json(404, &json!({ "error": { "code": "ItemNotFound" } })),
        });
    let consume =
        format!("decode = 'avro'\nschema_registry = '{}'\nschema_registry_type = 'azure'", registry.url());
    let rig = identity
        .environment()
        .iter()
        .fold(Rig::simple(&consume, FILE), |rig, (name, value)| rig.env(name, value));
    for content_type in [content_type, "avro/binary+ffff", "avro/binary+../../x", "text/plain", content_type]
    {
        store_typed(&rig, content_type);
    }
    let process = rig.project.spawn(&["run", "--until-end"]);
    process.wait_for_stderr("the schema registry: it answered 503");
    eventually("a second try", || (registry.requests().len() > 1).then_some(()));
    assert_eq!((rig.project.json_lines("out.jsonl"), rig.dead_letters()), (vec![], vec![]));
    let failed = registry.requests().len();
    IS_UP.store(true, Ordering::SeqCst);
    process.wait().success();
    assert_eq!(rig.project.read("out.jsonl"), RECORD.repeat(2));
    assert!(
        registry.requests().len() <= failed + 3
            && registry.requests().iter().all(|request| !request.path.contains('x'))
    );
    let [unknown, _, untyped] = reasons(&rig).try_into().unwrap();
    assert!(
        unknown.ends_with("does not have the event's schema: ffff") && untyped.contains("avro/binary+ID")
    );
}

#[test]
fn confluents_framing_names_its_schema() {
    let registry = Mock::http(|request| match (request.path.as_str(), request.header("authorization")) {
        ("/schemas/ids/258", "Basic dXNlcjpwYXNz") => {
            Reply::json(200, &json!({ "schema": WRITTEN["schema"].to_string() }))
        }
        _ => Reply::json(404, &json!({ "error_code": 40403 })),
    });
    let consume = format!(
        "decode = 'avro'\nschema_registry = '{}'\nschema_registry_auth = 'user:pass'",
        registry.url()
    );
    let rig = Rig::simple(&consume, FILE);
    rig.append([2, 3, 2].map(|id| [vec![0, 0, 0, 1, id], written("single")].concat()));
    rig.run_to_end();
    assert_eq!((rig.project.read("out.jsonl"), registry.requests().len()), (RECORD.repeat(2), 2));
    assert!(reasons(&rig)[0].ends_with(": 259"));
}

#[test]
fn bombs_are_dead_letters_and_the_partition_goes_on() {
    let rig = Rig::simple("decode = 'avro'\navro_schema = 'nulls.avsc'\ndecompress = 'auto'", FILE);
    rig.project.write("nulls.avsc", r#"{"type":"array","items":"null"}"#);
    // A zstd frame of 600 blocks, each of which repeats one byte 128 KiB times.
    let zstd = [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38][..], &[2, 0, 0x10, 0].repeat(600), &[1, 0, 0]].concat();
    rig.append([&[0xfe, 0xff, 0xff, 0xff, 0x7f, 0][..], &[0x80, 0x80, 0x80, 0x0f, 0], &zstd, &[2, 0]]);
    rig.run_to_end();
    assert_eq!(rig.project.read("out.jsonl"), "[null]\n");
    let reasons = reasons(&rig);
    assert!(reasons.len() == 3 && reasons.iter().all(|reason| reason.contains("limit")), "{reasons:?}");
}
