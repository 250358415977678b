//! Hash keys and look-up tables, which the host keeps for expressions.

use hubcap_testkit::{Signal, eventually};
use serde_json::{Value, json};

use crate::support::Rig;

const TEAM: &str = "fields.team = \"lookup('teams', id)?.team\"";
const REST: &str =
    "type = 'file'\npath = 'out.jsonl'\nformat = 'body'\n[lookups.teams]\npath = 'data/teams'\nkey = 'id'";

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let rig = Rig::simple(TEAM, REST);
    for table in [
        "id,team\n7,\"Red, or blue\"\n8,Green",
        "\u{feff}Teams of 2027;;\r\n;;\r\nID;team;\r\n\r\n7;Red, or blue;\r\n;;\r\n8;Green;\r\n",
        "id\rid\tteam\r 7 \tRed, or blue\r8\tGreen\r",
        "sep=|\nteam|id\nRed, or blue|7\nteam|id\nGreen|8\n",
        "\u{feff}[\r\n {\"id\": 7, \"team\": \"Red, or blue\"},\r\n {\"id\": \"8\", \"team\": \"Green\"}\r\n]",
        "{\"id\":7,\"team\":\"Red, or blue\"}\r\n\r\n{\"id\":8,\"team\":\"Green\"}",
    ] {
        rig.project.write("data/teams", table);
        let output = rig.project.run_with_input(
            &["run", "--dry-run", "--input", "-"],
            "{\"id\":7}\n{\"id\":\"8\"}\n{\"id\":9}\n{}",
        );
        let teams: Value =
            output.success().json_lines().iter().map(|line| line["record"]["team"].clone()).collect();
        assert_eq!(teams, json!(["Red, or blue", "Green", null, null]), "{table}");
    }
}

#[test]
fn a_table_that_cannot_be_trusted_is_refused_with_the_cause() {
    let rig = Rig::simple(TEAM, REST);
    for (table, cause) in [
        (&b"id,team\n7,a\n\n7,b"[..], "the key \"7\" is repeated, in lines 2 and 4"),
        (b"id,team\n7,a,b", "line 2: it has more cells"),
        (b"id,team\n7,\"a\n8,b", "line 2 is never closed"),
        (b"id,team,Team\n7,a,b", "twice"),
        (b"id,squad\n7,a", "no column `team`"),
        (b"number,team\n7,a", "no header that names `id`"),
        (b"id,team\n7,Z\xfcrich", "line 2: it is not UTF-8"),
        (b"\xff\xfei\0d\0", "UTF-16"),
        (b"[{\"id\":7,\"team\":1},", "cut short"),
        (b"", "no header"),
    ] {
        rig.project.write("data/teams", table);
        let stderr = rig.project.run(&["validate"]).exited_with(2).stderr;
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_hangup_reads_the_table_again_and_keeps_the_old_one_if_it_is_broken() {
    let rig = Rig::simple(TEAM, REST);
    rig.project.write("data/teams", "id,team\n7,old");
    let mut process = rig.project.spawn(&["run"]);
    let team_of_next = |count: usize| {
        rig.append([r#"{"id":7}"#]);
        eventually("the record", || (rig.project.json_lines("out.jsonl").len() == count).then_some(()));
        rig.project.json_lines("out.jsonl")[count - 1]["team"].clone()
    };
    assert_eq!(team_of_next(1), "old");
    rig.project.write("data/teams", "id,team\n7,one\n7,two");
    process.signal(Signal::HUP);
    process.wait_for_stderr("is repeated");
    assert_eq!(team_of_next(2), "old");
    rig.project.write("data/teams", "id,team\n7,new");
    process.signal(Signal::HUP);
    eventually("the reload", || {
        (rig.project.run(&["status", "--json"]).json()["versions"]["changes"] != json!([])).then_some(())
    });
    assert_eq!(team_of_next(3), "new");
}

#[test]
fn hashes_are_those_of_the_standards_and_a_run_needs_its_key() {
    let rest = "type = 'file'\npath = 'out.jsonl'\nformat = 'body'\n[hash_keys]\npii = { env = 'PII_KEY' }";
    let rig = Rig::simple("fields = { a = 'sha256(__value)', b = \"hmac('pii', __value)\" }", rest);
    rig.append([r#"{"a":"abc","b":"what do ya want for nothing?"}"#]);
    assert!(rig.project.run(&["run", "--until-end"]).exited_with(2).stderr.contains("hash_keys.pii"));
    let rig = rig.env("PII_KEY", " ");
    assert!(rig.project.run(&["validate"]).exited_with(2).stderr.contains("is empty"));
    // From FIPS 180-2 and RFC 4231.
    let rig = rig.env("PII_KEY", "Jefe");
    rig.run_to_end();
    let expected = json!({
        "a": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "b": "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
    });
    assert_eq!(rig.project.json_lines("out.jsonl"), [expected]);
}

#[test]
fn a_policy_must_grant_each_key_file_and_registry() {
    let consume =
        format!("{TEAM}\ndecode = 'avro'\nschema_registry = 'https://plant.servicebus.windows.net'");
    let rig = Rig::simple(&consume, &format!("{REST}\n[hash_keys]\npii = {{ env = 'PII_KEY' }}"))
        .env("PII_KEY", "k");
    rig.project.write("data/teams", "id,team\nsecret,a\nsecret,b");
    let hub = "hosts = ['localhost', '127.0.0.1']";
    let validate = |policy: String| {
        rig.project.write(
            "policy.toml",
            format!("write_dirs = ['.']\n{policy}\n[secrets.EVENTHUB_CONNECTION_STRING]\n{hub}"),
        );
        rig.project.run(&["validate", "--policy", "policy.toml"])
    };
    let stderr = validate(hub.into()).exited_with(2).stderr;
    for line in [
        "read_dirs = [",
        "[secrets.PII_KEY]",
        "identity_hosts = [\"plant.servicebus.windows.net:443\"]",
        "connecting to plant",
    ] {
        assert!(stderr.contains(line), "{stderr}");
    }
    assert!(!stderr.contains("repeated"), "the file was read: {stderr}");
    rig.project.write("data/teams", "id,team\n7,a");
    let registry = "'plant.servicebus.windows.net'";
    validate(format!("hosts = ['localhost', '127.0.0.1', {registry}]\nidentity_hosts = [{registry}]\nread_dirs = ['data']\n[secrets.PII_KEY]")).success();
}
