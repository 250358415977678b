"""Cases that time single events."""

import json
import subprocess
import time
from datetime import datetime
from statistics import median, quantiles
from typing import IO

from . import checks, report
from .data import Dataset
from .rig import HUBCAP, RUST, Hub, Rig, Usage
from .throughput import FAR_MS, clients

TRICKLE_EVENTS = 10_000


def first_event(rig: Rig) -> None:
    """From the start of the process to its first event, with a warm cache"""
    _first_event(rig, round_trip_ms=0, partitions=4, home=0)
    for partitions in (4, 200):
        _first_event(rig, FAR_MS, partitions, home=partitions - 1)


def _first_event(rig: Rig, round_trip_ms: int, partitions: int, home: int) -> None:
    """The hub's only event is in the partition `home`."""
    data = Dataset(1, 200, seed=rig.seed)
    # The Python SDK is too slow to wait for on a wide and distant hub.
    names = clients(rig) if partitions == 4 else [HUBCAP, RUST]

    def run(client: str, hub: Hub) -> float:
        arrivals: list[tuple[bytes, float]] = []

        def watch(output: IO[bytes]) -> None:
            start = time.perf_counter()
            arrivals.extend((line, time.perf_counter() - start) for line in output)

        rig.measure(rig.reader(client, "follow", hub, data), hub, watch=watch)
        checks.envelopes((line for line, _ in arrivals), data)
        return arrivals[0][1] * 1000

    with rig.hub(partitions, round_trip_ms=round_trip_ms) as hub:
        rig.fill(hub, data, first_partition=home)
        rounds = [{client: run(client, hub) for client in names} for _ in range(rig.runs * 3)]
    for client in names:
        wait_ms = median(each[client] for each in rounds)
        report.row(f"{round_trip_ms} ms", str(partitions), client, f"{wait_ms:.1f}")


def trickle(rig: Rig) -> None:
    """Consume 1,000 events a second as they arrive"""
    count = max(100, round(TRICKLE_EVENTS * rig.scale))
    rounds = [{client: _follow(rig, client, count) for client in clients(rig)} for _ in range(rig.runs)]
    for client in clients(rig):
        figures = [
            (cuts[49], cuts[98], usage.cpu_secs / count * 1e6, usage.peak_mb)
            for usage, cuts in (each[client] for each in rounds)
        ]
        report.row(client, *(f"{median(column):.2f}" for column in zip(*figures, strict=True)))


def _follow(rig: Rig, client: str, count: int) -> tuple[Usage, list[float]]:
    """Returns the client's usage and the percentiles of its delay in milliseconds."""
    arrivals: list[tuple[bytes, int]] = []
    with rig.hub() as hub:

        def watch(output: IO[bytes]) -> None:
            # One event from each partition shows that every link is up.
            for _ in range(hub.partitions):
                output.readline()
            sender = rig.command(RUST, "trickle", str(count))
            with subprocess.Popen(sender, env=rig.environment(hub)):
                arrivals.extend((line, time.time_ns()) for line in output)

        rig.fill(hub, Dataset(hub.partitions, 200, seed=rig.seed))
        usage = rig.measure(rig.command(client, "follow", str(hub.partitions + count)), hub, watch=watch)

    events = [(json.loads(line), arrived) for line, arrived in arrivals]
    checks.each_once((event["body"]["id"] for event, _ in events), range(count))
    # The enqueued time is cut to a millisecond, and the sender's stamp is early by one hop. Both are at or
    # before the true time, so the later one gives the tightest upper bound on the delay.
    delays = [
        arrived / 1e6
        - max(event["body"]["sentNs"] / 1e6, datetime.fromisoformat(event["enqueuedTime"]).timestamp() * 1e3)
        for event, arrived in events
    ]
    return usage, quantiles(delays, n=100, method="inclusive")
