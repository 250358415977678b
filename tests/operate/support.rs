//! A hub, a pipeline that listens, and plain HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use hubcap_emulator::Emulator;
use hubcap_testkit::{Process, Project, eventually};

pub const HUB: &str = "readings";

pub struct Site {
    pub hub: Emulator,
    pub project: Project,
    pub runtime: tokio::runtime::Runtime,
}

impl Site {
    /// `connection` goes into the connection's table, and `destination` is the whole of the pipeline's.
    pub fn new(connection: &str, destination: &str) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let hub = runtime.block_on(Emulator::builder().hub(HUB, 3).start()).unwrap();
        let project = Project::new(env!("CARGO_BIN_EXE_hubcap"))
            .env("EVENTHUB_CONNECTION_STRING", hub.connection_string())
            .config(&format!(
                r#"
                [connections.plant]
                connection_string = {{ env = "EVENTHUB_CONNECTION_STRING" }}
                {connection}

                [functions.telemetry]
                type = "send_event"
                connection = "plant"
                payload = '{{"machineId": "((machineId))", "temperature": ((temperature))}}'
                partition_key = "((machineId))"
                parameters.temperature = {{ type = "number", description = "Degrees Celsius" }}

                [functions.readings]
                type = "consume"
                connection = "plant"
                filter = "temperature > 20"
                fields.fahrenheit = 'temperature * 1.8 + 32'

                [pipelines.readings]
                source = "readings"
                to = ["out"]

                [destinations.out]
                {destination}
                "#
            ));
        Self { hub, project, runtime }
    }

    pub fn to_file(connection: &str) -> Self {
        Self::new(connection, "type = 'file'\npath = 'out.jsonl'")
    }

    pub fn append(&self, partition: usize, body: &str) {
        self.hub.append(HUB, partition, body).unwrap();
    }

    /// Replaces `old` in the configuration.
    pub fn edit(&self, old: &str, new: &str) {
        let config = self.project.read("hubcap.toml");
        assert!(config.contains(old), "{old}");
        self.project.write("hubcap.toml", config.replacen(old, new, 1));
    }

    pub fn status(&self) -> serde_json::Value {
        self.project.run(&["status", "--json"]).success().json()
    }

    /// Waits until a file has `count` records, and gives their temperatures.
    #[track_caller]
    pub fn temperatures(&self, file: &str, count: usize) -> Vec<u64> {
        let records =
            eventually(file, || Some(self.project.json_lines(file)).filter(|records| records.len() >= count));
        records.iter().map(|record| record["body"]["temperature"].as_u64().unwrap()).collect()
    }

    /// Stores one event in partition 0 for each.
    pub fn measure(&self, temperatures: impl IntoIterator<Item = u64>) {
        temperatures
            .into_iter()
            .for_each(|degrees| self.append(0, &format!(r#"{{"temperature":{degrees}}}"#)));
    }

    pub fn listen(&self) -> (Process, Server) {
        let run = self.project.spawn(&["run", "--listen", "127.0.0.1:0"]);
        let server = Server::announced(|| self.project.run(&["status"]).stdout);
        eventually("readiness", || (server.get("/readyz").0 == 200).then_some(()));
        (run, server)
    }
}

pub struct Server {
    pub link: String,
    pub address: String,
}

impl Server {
    pub fn announced(output: impl Fn() -> String) -> Self {
        let link = eventually("the console's link", || {
            let output = output();
            Some(output.split_once("Console: ")?.1.split_once('\n')?.0.split(' ').next()?.to_owned())
        });
        Self { address: link.split('/').nth(2).unwrap().to_owned(), link }
    }

    pub fn token(&self) -> &str {
        self.link.split_once("#token=").unwrap().1
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.request("GET", path, None)
    }

    pub fn request(&self, method: &str, path: &str, token: Option<&str>) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let authorization =
            token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        write!(stream, "{method} {path} HTTP/1.0\r\n{authorization}\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    /// Waits until `/healthz` answers with `status`, and gives its text.
    #[track_caller]
    pub fn await_health(&self, status: u16) -> String {
        eventually("health to change", || Some(self.get("/healthz")).filter(|reply| reply.0 == status)).1
    }

    /// The value of one series, named with its labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: f64) {
        eventually(series, || (self.metric(series) == Some(value)).then_some(()));
    }
}
