//! A path is judged by where it leads.

use std::os::unix::fs::symlink;

use crate::{Folder, HUB};

fn folder_with_links() -> Folder {
    let folder = Folder::new();
    for name in ["out/inner", "outside"] {
        std::fs::create_dir_all(folder.path(name)).unwrap();
    }
    folder.write("outside/file", HUB);
    for (link, target) in [
        ("out/folder-link", "../outside"),
        ("out/file-link", "../outside/file"),
        ("out/dangling", "../outside/missing"),
        ("out/inner-link", "inner"),
        ("alias", "out"),
    ] {
        symlink(target, folder.path(link)).unwrap();
    }
    folder
}

#[test]
fn only_paths_that_end_inside_a_granted_folder_are_written_or_read() {
    let folder = folder_with_links();
    let refusals = |path: &str| {
        let file = format!("[destinations.f]\ntype = 'file'\npath = '{path}'");
        let http = format!("[destinations.h]\ntype = 'http'\nurl = 'https://a.test'\nca_file = '{path}'");
        let policy = "hosts = ['a.test']\nwrite_dirs = ['out']\nread_dirs = ['out']";
        folder.refusals(&format!("{file}\n{http}"), policy).len()
    };
    for inside in ["out/a", "out/new/deep/a", "ROOT/out/a", "out/inner/../a", "out/inner-link/a", "alias/a"] {
        assert_eq!(refusals(inside), 0, "{inside}");
    }
    for outside in [
        "a",
        "outside/a",
        "ROOT/outside/a",
        "out/../a",
        "out/missing/../../a",
        "out/folder-link/a",
        "out/folder-link/../a",
        "out/file-link",
        "out/dangling",
        "out/dangling/a",
    ] {
        assert_eq!(refusals(outside), 2, "{outside}");
    }
}

#[test]
fn a_secret_file_is_granted_by_where_it_is_and_not_by_its_folder() {
    let folder = folder_with_links();
    folder.write("out/file", HUB);
    let is_granted = |path: &str| {
        let policy = "hosts = ['plant.test']\nread_dirs = ['.']\nsecrets.'out/file'.hosts = ['plant.test']";
        folder.refusals(&format!("[connections.plant]\nconnection_string.file = '{path}'"), policy).is_empty()
    };
    assert!(is_granted("out/file") && is_granted("alias/inner/../file"));
    assert!(
        !is_granted("outside/file") && !is_granted("out/file-link") && !is_granted("out/folder-link/file")
    );
}
