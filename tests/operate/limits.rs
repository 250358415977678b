//! Memory and time under configurations that ask for a great deal.

use hubcap_testkit::{closed_port, eventually};

use crate::support::Site;

#[test]
fn many_pipelines_with_huge_records_share_one_budget() {
    let site = Site::new(
        "receive.owner_level = 'none'",
        &format!("type = 'http'\nurl = 'http://127.0.0.1:{}/'", closed_port()),
    );
    let pipeline = |number| {
        format!(
            "[functions.f{number}]\ntype = 'consume'\nconsumer_group = 'g{number}'\nfields.big = \"'x'.repeat(8e6)\"\n\
             [pipelines.p{number}]\nsource = 'f{number}'\nto = 'out'\n"
        )
    };
    let hub = site
        .runtime
        .block_on(hubcap_emulator::Emulator::builder().hub("readings", 1).any_group().start())
        .unwrap();
    (0..3).for_each(|_| assert!(hub.append("readings", 0, "{}").is_ok()));
    site.edit(
        "[pipelines.readings]",
        &format!(
            "[runtime]\nmemory_budget_mb = 8\n{}[pipelines.readings]",
            String::from_iter((0..40).map(pipeline))
        ),
    );
    let project = site.project.env("EVENTHUB_CONNECTION_STRING", hub.connection_string());
    // This compiles the connector, so that the peak is the pipelines'.
    project.run(&["validate"]).success();
    let run = project.spawn(&["run"]);
    eventually("every pipeline to wait", || {
        let status = Some(project.run(&["status", "--json"])).filter(|output| output.code == Some(0))?.json();
        let is_waiting = |pipeline: &serde_json::Value| {
            ["memory", "destination"].iter().any(|part| pipeline["problems"].to_string().contains(part))
        };
        (status["pipelines"].as_array()?.iter().filter(|pipeline| is_waiting(pipeline)).count() == 40)
            .then_some(())
    });
    let peak = hubcap_testkit::peak_memory_mb(run.id());
    println!("peak: {peak} MB");
    assert!(peak < 300, "{peak} MB");
}

#[test]
fn a_megabyte_of_mistakes_is_listed_whole() {
    let site = Site::to_file("");
    let mistaken = |number| {
        format!(
            "[functions.f{number}]\ntype = 'consume'\nconnection = 'plant'\nfiltre = 1\n[pipelines.p{number}]\nsource = 'g{number}'\nto = 'o{number}'\n"
        )
    };
    site.edit(
        "[pipelines.readings]",
        &format!("{}[pipelines.readings]", String::from_iter((0..8000).map(mistaken))),
    );
    let stderr = site.project.run(&["validate"]).exited_with(2).stderr;
    assert!(stderr.starts_with("error: 24000 problems"), "{stderr:.300}");
}

#[test]
fn a_large_valid_configuration_gets_the_time_that_its_size_needs() {
    let site = Site::to_file("");
    let function = |number| {
        format!("[functions.f{number}]\ntype = 'consume'\nfilter = 'a.b > {number} && /x+/.test(c)'\n")
    };
    site.edit(
        "[pipelines.readings]",
        &format!("{}[pipelines.readings]", String::from_iter((0..12_000).map(function))),
    );
    let host = format!("hosts = ['127.0.0.1:{}']", site.hub.port());
    site.project.write("policy.toml", format!("{host}\nwrite_dirs = ['.']\nlimits.call_timeout_ms = 300\n[secrets.EVENTHUB_CONNECTION_STRING]\n{host}"));
    site.project.run(&["validate", "--policy", "policy.toml"]).success();
}
