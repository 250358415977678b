"""The benchmark's command line."""

import argparse
import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from . import distance, latency, pipelines, report, shaping, throughput
from .checks import BenchError
from .data import Dataset
from .rig import ROOT, Grid, Rig

Case = Callable[[Rig], None]

DEFAULT: list[Case] = [throughput.consume, throughput.send, throughput.template, throughput.library]
FURTHER: list[Case] = [
    throughput.slow_acks,
    throughput.far,
    distance.distance,
    latency.first_event,
    latency.trickle,
    throughput.partitions,
    throughput.backlog,
    throughput.sizes,
    throughput.shapes,
    throughput.keys,
    throughput.tls,
    throughput.native,
    pipelines.file,
    pipelines.http,
    pipelines.splunk_hec,
    pipelines.event_hub,
    pipelines.archive,
    pipelines.iceberg,
    pipelines.expressions,
    pipelines.listen,
    shaping.masking,
    shaping.steps,
]
CASES = {case.__name__.replace("_", "-"): case for case in DEFAULT + FURTHER}
COLUMNS: dict[Case, list[str]] = {
    throughput.native: ["Work", "Bytes", "ns/event"],
    latency.first_event: ["Round trip", "Partitions", "Client", "First event ms"],
    latency.trickle: ["Client", "Median delay ms", "99th percentile ms", "CPU µs/event", "Peak MB"],
    shaping.masking: shaping.MASKING_COLUMNS,
    shaping.steps: shaping.STEPS_COLUMNS,
}


def numbers(least: int, most: int) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        items = text.split(",")
        if not all(item.isdecimal() and least <= int(item) <= most for item in items):
            raise argparse.ArgumentTypeError(f"expected numbers from {least} to {most}, with commas between")
        return [int(item) for item in items]

    return parse


def works(text: str) -> list[str]:
    if not set(text.split(",")) <= set(Grid.works):
        raise argparse.ArgumentTypeError(f"expected {' or '.join(Grid.works)}, or both with a comma between")
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures Hubcap beside Microsoft's SDKs, and prints Markdown tables.",
        epilog="cases:\n" + "\n".join(f"  {name:14}{case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="names, or `all`; by default the first four")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of (3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count of events (1)")
    parser.add_argument("--seed", type=int, default=1, help="picks the data (1)")
    parser.add_argument("--peers", action="store_true", help="also run the Node and Python SDKs")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release", help="where `hubcap` is")
    parser.add_argument("--no-build", action="store_true", help="use the programs as they are")
    grid = parser.add_argument_group("the grid of `distance`, as lists with commas")
    for flag, unit, parse, default in (
        ("--works", "WORK", works, Grid.works),
        ("--round-trips", "MS", numbers(0, 1000), Grid.round_trips),
        ("--partitions", "N", numbers(1, 250), Grid.partitions),
        ("--sizes", "BYTES", numbers(50, 1_000_000), Grid.sizes),
    ):
        shown = ",".join(map(str, default))
        grid.add_argument(flag, type=parse, default=default, metavar=f"{unit},...", help=f"({shown})")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {"all", *CASES}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}; --help lists them")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be above zero")
    if not shutil.which("time"):
        parser.error("GNU time is needed to measure memory: install the package `time`")
    return arguments


def machine() -> str:
    models = (
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")
    )
    model = next(models, platform.machine()).rpartition(": ")[2]
    return f"{model}, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} at the start"


def main() -> int:
    arguments = parse_arguments()
    names = list(CASES) if "all" in arguments.cases else arguments.cases
    print(f"{machine()}. Median of {arguments.runs}; seed {arguments.seed}.")
    grid = Grid(arguments.works, arguments.round_trips, arguments.partitions, arguments.sizes)
    columns = COLUMNS | {distance.distance: distance.columns(grid)}
    failed = False
    with TemporaryDirectory(prefix="hubcap-bench-") as folder:
        binaries = arguments.binaries.resolve()
        rig = Rig(
            binaries, Path(folder), arguments.runs, arguments.scale, arguments.seed, arguments.peers, grid
        )
        with rig.hub() as hub:
            # Compiles the component into the cache.
            rig.fill(hub, Dataset(1, 200))
        for case in [CASES[name] for name in names] or DEFAULT:
            report.heading(str(case.__doc__), *columns.get(case, report.THROUGHPUT_COLUMNS))
            try:
                case(rig)
            except BenchError as error:
                print(f"\n**Failed:** {error}", flush=True)
                failed = True
    return int(failed)


sys.exit(main())
