//! Child processes whose output is captured and that die with the test.

use std::io::{Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
pub use rustix::process::Signal;
use serde_json::Value;

use crate::wait::poll;

/// A running child, killed when dropped. If the test is failing, the child's stderr is printed.
pub struct Process {
    name: String,
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
    /// Bytes of stdout that [`Self::next_line`] has handed out.
    taken: usize,
}

impl Process {
    /// Starts `command` with all three standard streams piped.
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self {
            name,
            stdin: child.stdin.take(),
            stdout: Capture::start(child.stdout.take().unwrap()),
            stderr: Capture::start(child.stderr.take().unwrap()),
            child,
            taken: 0,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to stdin. A child may exit without reading it all; its exit code then tells the story.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.stdin.as_mut().expect("stdin is open").write_all(bytes.as_ref());
    }

    /// Gives the child the end of its input.
    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Everything printed to stdout so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Everything printed to stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// The next whole line of stdout, if there is one yet.
    pub fn try_next_line(&mut self) -> Option<String> {
        let bytes = self.stdout.bytes.lock();
        let rest = &bytes[self.taken..];
        let length = rest.iter().position(|&byte| byte == b'\n')?;
        self.taken += length + 1;
        Some(String::from_utf8_lossy(&rest[..length]).into_owned())
    }

    /// Waits for the next line of stdout.
    #[track_caller]
    pub fn next_line(&mut self) -> String {
        let line = poll(|| {
            let closed = self.stdout.is_closed();
            self.try_next_line().map(Some).or(closed.then_some(None))
        });
        let Some(line) = line.flatten() else { panic!("{} printed no further line", self.name) };
        line
    }

    /// Waits for a whole line of stderr that contains `text`, and returns it.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) -> String {
        let line = poll(|| {
            let closed = self.stderr.is_closed();
            let stderr = self.stderr();
            let found = stderr.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains(text));
            found.map(|line| Some(line.trim_end().to_owned())).or(closed.then_some(None))
        });
        let Some(line) = line.flatten() else { panic!("{} never said {text:?}", self.name) };
        line
    }

    /// Whether the child has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal to the child, which must still be running.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may belong to another process.
        assert!(self.is_running(), "{} has already exited", self.name);
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes stdin and waits for the child to exit.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.close_stdin();
        let status = poll(|| {
            self.child.try_wait().unwrap().filter(|_| self.stdout.is_closed() && self.stderr.is_closed())
        });
        let Some(status) = status else { panic!("{} did not exit", self.name) };
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM and waits for the child to exit.
    #[track_caller]
    pub fn terminate(mut self) -> Output {
        self.signal(Signal::TERM);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- stderr of {} ---\n{}", self.name, self.stderr());
        }
    }
}

/// What a child left behind.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts that the exit code is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exited_with(0)
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exited_with(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "unexpected exit code; stderr:\n{}", self.stderr);
        self
    }

    /// Asserts that stderr holds each of `words`.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "stderr lacks {word:?}:\n{}", self.stderr);
        }
        self
    }

    /// Asserts that neither stream holds any of `secrets`.
    #[track_caller]
    pub fn hides(self, secrets: &[&str]) -> Self {
        for secret in secrets {
            let is_shown = self.stdout.contains(secret) || self.stderr.contains(secret);
            assert!(!is_shown, "{secret:?} is shown:\n{}\n{}", self.stdout, self.stderr);
        }
        self
    }

    /// Stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        parse_json(&self.stdout)
    }

    /// Stdout as one JSON value per line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(parse_json).collect()
    }
}

#[track_caller]
pub(crate) fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("not JSON ({error}): {text}"))
}

/// Drains one pipe on a thread, so that the child never blocks on it.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                shared.lock().extend_from_slice(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock()).into_owned()
    }

    fn is_closed(&self) -> bool {
        self.reader.is_finished()
    }
}

/// The most memory that a process has had resident, in MB.
pub fn peak_memory_mb(process: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024 / 1_000_000
}
