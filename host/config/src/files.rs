//! The files that a configuration names for its connector: look-up tables and Avro schemas.

use std::io::Read;
use std::path::Path;

use hubcap_settings::{Function, Settings};
use indexmap::IndexMap;

use crate::{Config, Policy, Problem, Table};

const MAX_TABLE_MIB: u64 = 64;
const MAX_SCHEMA_MIB: u64 = 1;

/// What they hold now.
#[derive(Default, PartialEq)]
pub struct Files {
    /// By name.
    pub tables: IndexMap<String, Table>,
    /// By function.
    pub avro_schemas: IndexMap<String, String>,
}

impl Files {
    /// Reads those that `policy` grants. One that cannot be used is a problem, and a table is then empty.
    pub fn read(config: &Config, settings: &Settings, policy: &Policy) -> (Self, Vec<Problem>) {
        let (mut files, mut found, mut room) = (Self::default(), Vec::new(), usize::MAX);
        let mut report = |path: [&str; 3], file: &Path, problem: String| {
            found.push((
                path.map(String::from).into(),
                format!("{}: {problem}", file.display()),
                "Correct the file or the setting.".to_owned(),
            ));
        };
        if !policy.is_trusted() {
            room = (policy.limits.buffer_mb as usize) << 20;
        }
        for (name, lookup) in &settings.lookups {
            let table = policy
                .may_read_file(&lookup.path)
                .then(|| Table::parse(&read(&lookup.path, MAX_TABLE_MIB)?, &lookup.key, &mut room));
            let table = table.and_then(|table| {
                table.map_err(|problem| report(["lookups", name, "path"], &lookup.path, problem)).ok()
            });
            files.tables.insert(name.clone(), table.unwrap_or_default());
        }
        for (name, function) in &settings.functions {
            let Function::Consume(function) = function else { continue };
            let Some(path) = function.avro_schema.as_ref().filter(|path| policy.may_read_file(path)) else {
                continue;
            };
            match read(path, MAX_SCHEMA_MIB) {
                Ok(bytes) => drop(
                    files.avro_schemas.insert(name.clone(), String::from_utf8_lossy(&bytes).into_owned()),
                ),
                Err(problem) => report(["functions", name, "avro_schema"], path, problem),
            }
        }
        (files, config.locate(found))
    }
}

fn read(path: &Path, most_mib: u64) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("it cannot be read: {error}");
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err("it is not a regular file".into());
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take((most_mib << 20) + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > most_mib << 20 {
        Err(format!("it is larger than the limit of {most_mib} MiB"))
    } else {
        Ok(bytes)
    }
}
