"""Cases that move a fixed number of events as fast as each client can."""

import subprocess
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from . import checks, report
from .data import Dataset, Shape
from .rig import AZEVENTHUBS, HUBCAP, NODE, PYTHON, RUST, Hub, Rig, Usage

MOST_EVENTS = 500_000
MOST_BYTES = 200 << 20
HEADLINE_SIZES = (200, 1024)
FAR_MS = 80


def dataset(rig: Rig, size: int, shape: Shape = "flat", keys: int = 0, share: float = 1) -> Dataset:
    count = min(MOST_EVENTS, MOST_BYTES // size) * share * rig.scale
    return Dataset(max(4, round(count)), size, shape, keys, rig.seed)


def clients(rig: Rig, tls: bool = False) -> list[str]:
    # The Python SDK takes a port only in emulator mode, which has no TLS.
    return [HUBCAP, RUST, NODE, PYTHON] if rig.with_peers and not tls else [HUBCAP, RUST]


def _label(work: str, data: Dataset) -> str:
    shape = "" if data.shape in ("flat", "template") else f", {data.shape}"
    return f"{work}, {report.size(data.size)}{shape}"


def measure_receiving(rig: Rig, names: Sequence[str], work: str, data: Dataset, hub: Hub) -> dict[str, Usage]:
    """Fills the hub once, for every client to read."""

    def run(client: str) -> Usage:
        usage = rig.measure(rig.reader(client, work, hub, data), hub)
        if work == "read":
            checks.totals(rig.output, data)
        else:
            checks.envelopes(checks.lines(rig.output), data)
        return usage

    rig.fill(hub, data)
    return report.in_turns(rig, names, run)


def measure_sending(
    rig: Rig,
    names: Sequence[str],
    work: str,
    data: Dataset,
    start_hub: Callable[[str], AbstractContextManager[Hub]],
) -> dict[str, Usage]:
    """Each run gets an empty hub, which `start_hub` makes for its client."""
    stdin = rig.input_file(data.bodies() if work == "send" else data.parameters())

    def run(client: str) -> Usage:
        with start_hub(client) as hub:
            usage = rig.measure(rig.command(client, work), hub, stdin)
            checks.envelopes(rig.read_back(hub), data)
        return usage

    return report.in_turns(rig, names, run)


def receiving(
    rig: Rig,
    work: str,
    data: Dataset,
    note: str = "",
    partitions: int = 4,
    tls: bool = False,
    round_trip_ms: int = 0,
) -> None:
    # The Rust SDK's connection has 256 channels, and it needs some besides one for each partition.
    names = clients(rig, tls) if partitions < 250 else [HUBCAP]
    with rig.hub(partitions, tls=tls, round_trip_ms=round_trip_ms) as hub:
        results = measure_receiving(rig, names, work, data, hub)
    report.throughput(_label(work, data) + note, data.count, results)


def sending(rig: Rig, data: Dataset, note: str = "", ack_delay_ms: int = 0, tls: bool = False) -> None:
    work = "template-keyed" if data.keys else "template" if data.shape == "template" else "send"
    names = clients(rig, tls) + ([AZEVENTHUBS] if work == "send" and not ack_delay_ms else [])

    def start_hub(client: str) -> AbstractContextManager[Hub]:
        # `azeventhubs` cannot connect without TLS.
        return rig.hub(ack_delay_ms=ack_delay_ms, tls=tls or client == AZEVENTHUBS)

    results = measure_sending(rig, names, work, data, start_hub)
    report.throughput(_label(work, data) + note, data.count, results)


def consume(rig: Rig) -> None:
    """Check each body's JSON and write envelope lines"""
    for size in HEADLINE_SIZES:
        receiving(rig, "consume", dataset(rig, size))


def send(rig: Rig) -> None:
    """Send lines of stdin, with two properties"""
    for size in HEADLINE_SIZES:
        sending(rig, dataset(rig, size))


def template(rig: Rig) -> None:
    """Send through a template of four slots"""
    for size in HEADLINE_SIZES:
        sending(rig, dataset(rig, size, "template"))


def library(rig: Rig) -> None:
    """Read bytes and metadata with the library, decoding nothing"""
    for size in HEADLINE_SIZES:
        receiving(rig, "read", dataset(rig, size))


def slow_acks(rig: Rig) -> None:
    """Send with 20 ms before each acknowledgement"""
    sending(rig, dataset(rig, 200), ack_delay_ms=20)
    sending(rig, dataset(rig, 200, "template", keys=16, share=0.4), ", 16 keys", ack_delay_ms=20)


def far(rig: Rig) -> None:
    """Consume a backlog at a round trip of 80 ms"""
    for size in (*HEADLINE_SIZES, 3000, 6000):
        receiving(rig, "consume", dataset(rig, size), round_trip_ms=FAR_MS)


def partitions(rig: Rig) -> None:
    """Consume the same backlog from more partitions"""
    for count in (4, 16, 64, 256):
        receiving(rig, "consume", dataset(rig, 200), f", {count} partitions", partitions=count)


def backlog(rig: Rig) -> None:
    """Consume ten times the events"""
    for share in (0.5, 5):
        receiving(rig, "consume", dataset(rig, 200, share=share))


def sizes(rig: Rig) -> None:
    """Bodies from 50 B to 500 KB"""
    for size in (50, 4096, 65_536, 500_000):
        receiving(rig, "consume", dataset(rig, size))
        sending(rig, dataset(rig, size))


def shapes(rig: Rig) -> None:
    """Flat, nested, non-ASCII and pretty-printed JSON"""
    for shape in ("flat", "nested", "non-ASCII", "pretty-printed"):
        receiving(rig, "consume", dataset(rig, 1024, shape, share=0.5))


def keys(rig: Rig) -> None:
    """Send with one partition key and with 10,000"""
    sending(rig, dataset(rig, 200, "template", keys=1), ", 1 key")
    sending(rig, dataset(rig, 200, "template", keys=10_000), ", 10,000 keys")


def tls(rig: Rig) -> None:
    """Consume and send over TLS"""
    for size in HEADLINE_SIZES:
        receiving(rig, "consume", dataset(rig, size), tls=True)
        sending(rig, dataset(rig, size), tls=True)


def native(rig: Rig) -> None:
    """Run the guest's core natively, with no sandbox, network or copies"""
    timed = subprocess.run([rig.binaries / "examples/native"], capture_output=True, text=True, check=True)
    for line in timed.stdout.splitlines()[1:]:
        report.row(*line.split("\t"))
