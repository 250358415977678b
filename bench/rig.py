"""Starts hubs and clients, and measures a client's process."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Timer
from typing import IO

from .checks import BenchError, lines, require
from .data import PROPERTIES, TEMPLATE, Dataset, compact

ROOT = Path(__file__).resolve().parent.parent
HUBCAP, RUST, NODE, PYTHON = "Hubcap", "Rust SDK", "Node SDK", "Python SDK"
AZEVENTHUBS = "azeventhubs (TLS)"
API_TOKEN = "bench"
RUN_LIMIT_SECS = 1800
# The hub refuses more than 50 queries a second on a connection.
MOST_QUERIED_PARTITIONS = 32
PREFETCH = 3000
MOST_PREFETCHED_BYTES = 2 << 30

Command = Sequence[str | Path]

_PROPERTIES = "properties = { " + ", ".join(f'{k} = "{v}"' for k, v in PROPERTIES.items()) + " }"
FUNCTIONS = f"""
[functions.seed]
type = "send_event"
payload = "((body))"
partition_id = "((partition))"
{_PROPERTIES}

[functions.template]
type = "send_event"
payload = '{TEMPLATE}'
{_PROPERTIES}

[functions.template-keyed]
type = "send_event"
payload = '{TEMPLATE}'
partition_key = "((machineId))"
{_PROPERTIES}
"""


@dataclass(frozen=True)
class Usage:
    """What one run of one client cost."""

    cpu_secs: float
    wall_secs: float
    peak_mb: float


@dataclass(frozen=True)
class Hub:
    connection_string: str
    partitions: int
    ca_file: Path | None
    round_trip_ms: int


@dataclass(frozen=True)
class Grid:
    """What the `distance` case crosses."""

    works: Sequence[str] = ("consume", "send")
    round_trips: Sequence[int] = (2, 20, 80)
    partitions: Sequence[int] = (4, 32, 200)
    sizes: Sequence[int] = (200, 1024, 20_000, 1_000_000)


@dataclass(frozen=True)
class Rig:
    """The programs under test, and a scratch folder."""

    binaries: Path
    folder: Path
    runs: int
    scale: float
    seed: int
    with_peers: bool
    grid: Grid

    @property
    def hubcap(self) -> Path:
        return self.binaries / "hubcap"

    @property
    def output(self) -> Path:
        """Where the last client's stdout went."""
        return self.folder / "stdout"

    def command(self, client: str, work: str, *rest: str) -> Command:
        """How `client` does `work`. README.md lists the kinds of work."""
        if client != HUBCAP:
            drivers: dict[str, Command] = {
                RUST: [ROOT / "target/bench-sdk/release/bench-sdk"],
                AZEVENTHUBS: [ROOT / "target/bench-sdk/release/bench-azeventhubs"],
                NODE: ["node", ROOT / "bench/node-peer.js"],
                PYTHON: [sys.executable, ROOT / "bench/python_peer.py"],
            }
            return [*drivers[client], work, *rest]
        commands: dict[str, Command] = {
            "consume": [self.hubcap, "consume", "--until-end"],
            "follow": [self.hubcap, "consume", "--max-events", *rest],
            "read": [self.binaries / "examples/read_raw"],
            "send": [self.hubcap, "send", *(f"--property={k}={v}" for k, v in PROPERTIES.items())],
        }
        return commands.get(work, [self.hubcap, "call", work, "--input", "-"])

    def reader(self, client: str, work: str, hub: Hub, data: Dataset) -> Command:
        """How `client` reads `data`, tuned to the hub's width and distance."""
        is_counted = work == "follow" or (work == "consume" and hub.partitions > MOST_QUERIED_PARTITIONS)
        rest = [str(data.count)] if is_counted else []
        if client == RUST:
            affordable = max(1, MOST_PREFETCHED_BYTES // (data.size * hub.partitions))
            rest += [f"--prefetch={min(PREFETCH, affordable)}"]
            rest += ["--client-per-partition"] if hub.round_trip_ms else []
        return self.command(client, work, *rest)

    @contextmanager
    def hub(
        self, partitions: int = 4, ack_delay_ms: int = 0, tls: bool = False, round_trip_ms: int = 0
    ) -> Iterator[Hub]:
        ca_file = self.folder / "ca.pem" if tls else None
        command: list[str | Path] = [self.hubcap, "emulator", "--port=0", f"--hub=bench:{partitions}"]
        command += [f"--ack-delay-ms={ack_delay_ms}", "--retention-mb=8192"]
        command += ["--tls", "--ca-out", ca_file] if ca_file else []
        command += [f"--round-trip-ms={round_trip_ms}"] if round_trip_ms else []
        with (
            (self.folder / "hub.log").open("w+") as log,
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, cwd=self.folder, text=True
            ) as server,
        ):
            try:
                assert server.stdout
                if not (connection_string := server.stdout.readline().strip()):
                    raise BenchError(f"the hub did not start: {Path(log.name).read_text()}")
                yield Hub(connection_string, partitions, ca_file, round_trip_ms)
            finally:
                server.kill()

    def input_file(self, content: Iterable[bytes]) -> Path:
        path = self.folder / "stdin"
        with path.open("wb") as file:
            file.writelines(line + b"\n" for line in content)
        return path

    def fill(self, hub: Hub, data: Dataset, first_partition: int = 0) -> None:
        """Deals `data` to the partitions in turn."""
        calls = (
            compact({"partition": str((first_partition + number) % hub.partitions), "body": body.decode()})
            for number, body in enumerate(data.bodies())
        )
        self.measure(self.command(HUBCAP, "seed"), hub, stdin=self.input_file(calls))

    def read_back(self, hub: Hub) -> Iterator[bytes]:
        self.measure(self.command(HUBCAP, "consume"), hub)
        return lines(self.output)

    def environment(self, hub: Hub) -> dict[str, str]:
        return {
            "PATH": os.environ["PATH"],
            "HUBCAP_API_TOKEN": API_TOKEN,
            "XDG_CACHE_HOME": str(ROOT / "target/bench-cache"),
            "EVENTHUB_CONNECTION_STRING": hub.connection_string,
        } | ({"SSL_CERT_FILE": str(hub.ca_file)} if hub.ca_file else {})

    def configure(self, hub: Hub, tables: str) -> None:
        """Writes `hubcap.toml`, and forgets the checkpoints and files of earlier runs."""
        trust = f"ca_file = '{hub.ca_file}'" if hub.ca_file else ""
        connection = f'[connections.bench]\nconnection_string = "{hub.connection_string}"\n{trust}\n'
        (self.folder / "hubcap.toml").write_text(connection + tables)
        for name in (".hubcap", "out"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def measure(
        self,
        command: Command,
        hub: Hub,
        stdin: Path = Path(os.devnull),
        tables: str = FUNCTIONS,
        watch: Callable[[IO[bytes]], None] | None = None,
    ) -> Usage:
        """Runs a client to its end. Its stdout goes to `output`, or through a pipe to `watch`."""
        self.configure(hub, tables)
        peak, errors = self.folder / "peak", self.folder / "stderr"
        with stdin.open("rb") as source, self.output.open("wb") as sink, errors.open("wb") as log:
            start = time.perf_counter()
            # A child's peak memory starts from its parent's, so the parent is GNU time and not this process.
            client = subprocess.Popen(
                ["time", "--format=%M", f"--output={peak}", *command],
                stdin=source,
                stdout=subprocess.PIPE if watch else sink,
                stderr=log,
                cwd=self.folder,
                env=self.environment(hub),
                process_group=0,
            )
            watchdog = Timer(RUN_LIMIT_SECS, os.killpg, (client.pid, signal.SIGKILL))
            watchdog.start()
            try:
                if watch and client.stdout:
                    with client.stdout:
                        watch(client.stdout)
                _, status, usage = os.wait4(client.pid, 0)
                wall_secs = time.perf_counter() - start
                client.returncode = os.waitstatus_to_exitcode(status)
            finally:
                watchdog.cancel()
                if client.returncode is None:
                    os.killpg(client.pid, signal.SIGKILL)
        require(client.returncode == 0, f"{' '.join(map(str, command))} failed: {errors.read_text()[-2000:]}")
        return Usage(usage.ru_utime + usage.ru_stime, wall_secs, int(peak.read_text()) * 1024 / 1e6)
