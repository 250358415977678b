"""Medians and Markdown tables. Rows are printed as they are measured."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from statistics import median

from .rig import HUBCAP, RUST, Rig, Usage

THROUGHPUT_COLUMNS = [
    *("Work", "Events", "Client", "CPU µs/event", "Wall µs/event", "Peak MB"),
    *("Events per CPU-second", "Events per second"),
]


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*("---" for _ in columns))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def size(count: int) -> str:
    units = {"MB": 1_000_000, "KB": 1000, "KiB": 1024}
    exact = (f"{count // unit} {name}" for name, unit in units.items() if count % unit == 0)
    return next(exact, f"{count:,} B")


def in_turns(rig: Rig, names: Sequence[str], run: Callable[[str], Usage]) -> dict[str, Usage]:
    """The median of each figure. Clients take turns, so a noisy minute is shared among them."""
    rounds = [{name: run(name) for name in names} for _ in range(rig.runs)]
    return {name: _median(each[name] for each in rounds) for name in names}


def _median(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(median, zip(*map(astuple, usages), strict=True)))


def throughput(work: str, events: int, results: dict[str, Usage]) -> None:
    """One row per client. Rates are multiples of the Rust SDK's where it ran."""
    for name, usage in results.items():
        if base := results.get(RUST):
            rates = [f"{base.cpu_secs / usage.cpu_secs:.2f}x", f"{base.wall_secs / usage.wall_secs:.2f}x"]
            rates = [f"**{rate}**" if name == HUBCAP else rate for rate in rates]
        else:
            rates = [f"{events / secs:,.0f}" for secs in (usage.cpu_secs, usage.wall_secs)]
        costs = [f"{secs / events * 1e6:.2f}" for secs in (usage.cpu_secs, usage.wall_secs)]
        row(work, f"{events:,}", name, *costs, f"{usage.peak_mb:.0f}", *rates)
