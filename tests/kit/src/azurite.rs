//! Microsoft's Blob Storage emulator.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use crate::{PATIENCE, Process, peers};

/// An in-memory Azurite blob service on loopback.
pub struct Azurite {
    port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Azurite {
    /// The development account's name.
    pub const ACCOUNT: &str = "devstoreaccount1";
    /// The development account's key, which is public.
    pub const KEY: &str =
        "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

    /// Starts it and waits until it listens.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts it with further flags, such as `--oauth basic --cert FILE --key FILE`.
    pub fn start_with(flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut process = Process::spawn(
            peers::node("node_modules/azurite/dist/src/blob/main.js")
                .args(["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence", "--silent"])
                // The newest SDKs name a service version that Azurite has not heard of.
                .args(["--disableTelemetry", "--skipApiVersionCheck"])
                .args(flags)
                .current_dir(&folder),
        );
        let port = loop {
            if let Some((_, address)) = process.next_line().split_once("successfully listens on") {
                break address.rsplit(':').next().unwrap().trim().parse().unwrap();
            }
        };
        Self { port, _process: process, _folder: folder }
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The account's address, with no final slash.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}/{}", self.port, Self::ACCOUNT)
    }

    /// A connection string with the account key.
    pub fn connection_string(&self) -> String {
        let (account, key, endpoint) = (Self::ACCOUNT, Self::KEY, self.endpoint());
        format!(
            "DefaultEndpointsProtocol=http;AccountName={account};AccountKey={key};BlobEndpoint={endpoint};"
        )
    }

    /// Creates a container, over plain HTTP.
    pub fn create_container(&self, name: &str) {
        let account = Self::ACCOUNT;
        let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT");
        let headers = format!("x-ms-date:{date}\nx-ms-version:2023-11-03\n");
        let signed = format!("PUT{}{headers}/{account}/{account}/{name}\nrestype:container", "\n".repeat(12));
        let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(Self::KEY).unwrap());
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, signed.as_bytes()));
        let request = format!(
            "PUT /{account}/{name}?restype=container HTTP/1.1\nHost: 127.0.0.1\nConnection: close\n\
             Content-Length: 0\nAuthorization: SharedKey {account}:{signature}\n{headers}\n"
        );

        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(request.replace('\n', "\r\n").as_bytes()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 201"), "Azurite did not create {name}: {reply}");
    }
}
