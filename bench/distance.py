"""A grid of round trips, partitions and event sizes."""

from functools import cache
from itertools import product

from . import report
from .data import Dataset
from .rig import HUBCAP, RUST, Grid, Rig
from .throughput import measure_receiving, measure_sending

CLIENTS = (HUBCAP, RUST)
MOST_EVENTS = 200_000
MOST_BYTES = 100_000_000
# The SDK sends one batch per round trip, and gets as many as take it this long.
SENDING_MS = 5000
BATCH_BYTES = 250_000
# About what properties, a message id and framing add to an event in a batch.
EVENT_OVERHEAD_BYTES = 90

# Making a dataset's bodies takes longer than some cells do.
_dataset = cache(Dataset)


def columns(grid: Grid) -> list[str]:
    return ["Work", "Round trip", "Partitions", *map(report.size, grid.sizes)]


def distance(rig: Rig) -> None:
    """At a distance: Hubcap's rate as a multiple of the Rust SDK's, its MB/s and its peak memory"""
    grid = rig.grid
    for work, round_trip_ms, partitions in product(grid.works, grid.round_trips, grid.partitions):
        cells = (_cell(rig, work, round_trip_ms, partitions, size) for size in grid.sizes)
        report.row(work, f"{round_trip_ms} ms", str(partitions), *cells)


def _events(work: str, round_trip_ms: int, partitions: int, size: int) -> int:
    most = min(MOST_EVENTS, MOST_BYTES // size)
    if work == "consume":
        return max(most, partitions)
    per_batch = max(1, BATCH_BYTES // (size + EVENT_OVERHEAD_BYTES))
    return min(most, per_batch * SENDING_MS // max(1, round_trip_ms))


def _cell(rig: Rig, work: str, round_trip_ms: int, partitions: int, size: int) -> str:
    count = max(4, round(_events(work, round_trip_ms, partitions, size) * rig.scale))
    data = _dataset(count, size, seed=rig.seed)
    if work == "consume":
        with rig.hub(partitions, round_trip_ms=round_trip_ms) as hub:
            results = measure_receiving(rig, CLIENTS, work, data, hub)
    else:
        results = measure_sending(
            rig, CLIENTS, work, data, lambda _: rig.hub(partitions, round_trip_ms=round_trip_ms)
        )
    ours, theirs = results[HUBCAP], results[RUST]
    mb_per_sec = count * size / 1e6 / ours.wall_secs
    return f"{theirs.wall_secs / ours.wall_secs:.1f}x, {mb_per_sec:.0f} MB/s, {ours.peak_mb:.0f} MB"
