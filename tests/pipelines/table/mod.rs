//! The `iceberg` destination. pyiceberg reads every table.

mod columns;
mod exactly_once;
mod gaps;
mod history;
mod model;
mod refill;
mod released;
mod storage;

use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Azurite, Process, eventually, peers};
use serde_json::{Value, json};

use crate::support::{Rig, numbers, sorted};

const LOCAL: &str =
    "type = \"iceberg\"\nwarehouse = \"lake\"\ntable = \"plant.readings\"\ncommit_interval_secs = 0.02\n";

/// `lake.py`, at work in a project's folder `lake`.
struct Lake {
    process: Process,
    /// Where the REST catalog's configuration tells clients to go.
    decoy: Mock,
}

impl Lake {
    fn of(rig: &Rig) -> Self {
        let script = peers::repository().join("tests/pipelines/table/lake.py");
        let process = Process::spawn(peers::python().arg(script).arg(rig.project.path("lake")));
        Self { process, decoy: Mock::http(|_| Reply::new(500, "")) }
    }

    #[track_caller]
    fn ask(&mut self, action: &str, arguments: Value) -> Value {
        self.process.write(format!("{}\n", json!([action, arguments])));
        serde_json::from_str(&self.process.next_line()).unwrap()
    }

    /// Starts the REST catalog, and gives the keys of a destination that uses it.
    fn serve(&mut self) -> String {
        let uri = self.ask("serve", json!({"decoy": self.decoy.url()}));
        format!(
            "type = \"iceberg\"\ncatalog = \"rest\"\nuri = {uri}\ntoken = \"catalog-token\"\n\
             table = \"plant.readings\"\ncommit_interval_secs = 0.02\n"
        )
    }

    fn wait_for(&mut self, count: &str) {
        eventually(count, || (self.ask("counts", json!({}))[count] != 0).then_some(()));
    }

    /// The table, with its rows in the order of their sequence numbers.
    fn read(&mut self) -> Value {
        let mut table = self.ask("read", json!({}));
        table["rows"].as_array_mut().unwrap().sort_by_key(|row| row["_sequence_number"].as_i64());
        table
    }

    fn ids(&mut self) -> Vec<usize> {
        sorted(numbers(self.read()["rows"].as_array().unwrap(), "/id"))
    }
}

/// The keys of a destination whose files are in `azurite`, and whose catalog is in the folder `lake`.
fn in_azure(azurite: &Azurite) -> String {
    let keys = format!(
        "warehouse = \"abfss://lake@devstoreaccount1.dfs.core.windows.net/tables\"\n\
         uri = \"lake/catalog.db\"\nstorage_connection_string = \"{}\"",
        azurite.connection_string()
    );
    LOCAL.replace("warehouse = \"lake\"", &keys)
}

/// How many files in a folder of the table have names that end like this.
fn count_files(rig: &Rig, folder: &str, ending: &str) -> usize {
    let entries =
        std::fs::read_dir(rig.project.path("lake/plant/readings").join(folder)).into_iter().flatten();
    entries.flatten().filter(|entry| entry.file_name().to_string_lossy().ends_with(ending)).count()
}

/// Loses every checkpoint, as a crash before the first would.
fn forget_checkpoints(rig: &Rig) {
    std::fs::remove_dir_all(rig.project.path(".hubcap")).unwrap();
}

/// Some columns of every row.
fn select(table: &Value, columns: &[&str]) -> Value {
    let row = |row: &Value| Value::from_iter(columns.iter().map(|column| row[column].clone()));
    table["rows"].as_array().unwrap().iter().map(row).collect()
}
