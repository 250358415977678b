//! Runs the manual. Every `sh` block is run as written, in an empty folder, after the README's.
//! A `bash` block builds, installs or measures the checkout itself, and is not run here.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hubcap_testkit::{Process, Project, peers};

fn pages() -> Vec<PathBuf> {
    let pages = fs::read_dir(peers::repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    pages.filter(|path| path.extension().unwrap() == "md").collect()
}

fn commands(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0).collect()
}

fn run(script: &str) -> String {
    let project = Project::new(env!("CARGO_BIN_EXE_hubcap"));
    let binary = PathBuf::from(project.command(&[]).get_program());
    project.write("my.wasm", hubcap_host::Host::EMBEDDED_CONNECTOR);
    let mut shell = Command::new("/bin/bash");
    // A job that has only just been forked can miss a signal that it could catch.
    shell
        .args(["-ec", &format!("trap 'kill -KILL $(jobs -p)' EXIT\n{script}")])
        .current_dir(project.path(""))
        .env_clear()
        .envs(project.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env("PATH", format!("{}:/usr/bin:/bin", binary.parent().unwrap().display()));
    Process::spawn(&mut shell).wait().success().stdout
}

#[test]
fn every_command_works_as_written() {
    let readme = commands(&peers::repository().join("README.md"));
    assert!(run(&readme).contains("\"fahrenheit\":185"));
    for script in pages().iter().map(|page| commands(page)).filter(|script| !script.is_empty()) {
        run(&format!("{readme}{script}"));
    }
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    for page in pages().into_iter().chain([peers::repository().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{link} in {}", page.display());
            let anchor = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace([',', '`', '\'', ':'], "")
                    .replace(' ', "-")
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{link} in {}", page.display());
        }
    }
}
