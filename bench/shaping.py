"""Cases that time what a consume function does to each record."""

import hashlib
import hmac
import json
import random
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from . import avro, checks, logs, pipelines, report
from .data import Dataset, compact
from .logs import Record
from .rig import HUBCAP, ROOT, Hub, Rig, Usage

VRL = "VRL"
VRL_DRIVER = ROOT / "target/bench-sdk/release/bench-vrl"
MASKING_COLUMNS = ["Records", "Client", "CPU µs/record", "Peak MB", "Records per CPU-second"]
STEPS_COLUMNS = ["Step", "Input", "Records", "CPU µs/record", "Without start-up", "Peak MB"]

SEED = """
[functions.seed]
type = "send_event"
payload = "((body))"
partition_id = "((partition))"
parameters.body = { type = "buffer" }
"""
SPLIT = 'split = "records"\n'
MASKING = f"""{SPLIT}
time = ["time"]
filter = "category !== '{logs.SERVICE_CATEGORY}'"

[functions.events.fields]
"properties.ipAddress" = "undefined"
"properties.userPrincipalName" = "__value.replace(/^[^@]*/, '***')"
"""
HASH_KEY = "the-key-of-the-benchmark"


@dataclass(frozen=True)
class Job:
    """`settings` turns `bodies`, which hold `count` records, into `expected`. Those differ in `key`."""

    step: str
    input: str
    settings: str
    bodies: Sequence[bytes]
    count: int
    expected: Sequence[Record]
    key: str = "id"


def _count(rig: Rig, records: int, per_event: int = logs.RECORDS_PER_EVENT) -> int:
    """Scaled, in whole events, and at least four of them."""
    return max(4, round(records * rig.scale / per_event)) * per_event


def _fill(rig: Rig, hub: Hub, bodies: Sequence[bytes]) -> None:
    calls = (
        compact({"partition": str(number % hub.partitions), "body": b64encode(body).decode()})
        for number, body in enumerate(bodies)
    )
    rig.measure(rig.command(HUBCAP, "seed"), hub, rig.input_file(calls), SEED)


def _run(rig: Rig, hub: Hub, settings: str) -> Usage:
    return pipelines.run(rig, hub, pipelines.TO_FILE + 'format = "event"', settings)


def _records(path: Path) -> Iterator[Record]:
    return map(json.loads, checks.lines(path))


def _masked(record: Record) -> Record:
    properties = dict(record["properties"])
    del properties["ipAddress"]
    properties["userPrincipalName"] = "***@" + properties["userPrincipalName"].partition("@")[2]
    return record | {"properties": properties, "_time": datetime.fromisoformat(record["time"]).timestamp()}


def masking(rig: Rig) -> None:
    """Split, filter, time and mask 2 KB sign-in records, beside VRL"""
    checks.require(VRL_DRIVER.exists(), f"{VRL_DRIVER} is missing: `scripts/bench masking` builds it")
    records = logs.sign_ins(_count(rig, 100_000), rig.seed)
    bodies = logs.events(records)
    expected = [_masked(record) for record in records if record["category"] != logs.SERVICE_CATEGORY]

    with rig.hub() as hub:
        _fill(rig, hub, bodies)
        stdin = rig.input_file(bodies)

        def run(client: str) -> Usage:
            if client == VRL:
                usage, output = rig.measure([VRL_DRIVER], hub, stdin), rig.output
            else:
                usage, output = _run(rig, hub, MASKING), rig.folder / pipelines.FILE
            checks.shaped(_records(output), expected, "correlationId")
            return usage

        results = report.in_turns(rig, [HUBCAP, VRL], run)
    for name, usage in results.items():
        rate = f"{results[VRL].cpu_secs / usage.cpu_secs:.2f}x"
        figures = [f"{usage.cpu_secs / len(records) * 1e6:.2f}", f"{usage.peak_mb:.0f}"]
        report.row(f"{len(records):,}", name, *figures, f"**{rate}**" if name == HUBCAP else rate)


def _hashes(rig: Rig) -> Iterator[Job]:
    keys = f'[hash_keys]\nk = "{HASH_KEY}"'
    works: list[tuple[str, str, Callable[[bytes], str]]] = [
        ("sha256(__value)", "", lambda text: hashlib.sha256(text).hexdigest()),
        ("hmac('k', __value)", keys, lambda text: hmac.digest(HASH_KEY.encode(), text, "sha256").hex()),
    ]
    rng = random.Random(rig.seed)
    for size, most in ((20, 100_000), (10_000, 5000)):
        texts = [rng.randbytes(size // 2).hex() for _ in range(_count(rig, most))]
        records = [{"id": number, "user": {"name": text}} for number, text in enumerate(texts)]
        bodies, label = logs.events(records), f"{report.size(size)} values"
        yield Job("split alone", label, SPLIT, bodies, len(records), records)
        for expression, tables, digest in works:
            settings = f'{SPLIT}fields = {{ "user.name" = "{expression}" }}\n{tables}'
            expected = [{"id": n, "user": {"name": digest(text.encode())}} for n, text in enumerate(texts)]
            yield Job(f"`{expression}`", label, settings, bodies, len(records), expected)


def _lookups(rig: Rig) -> Iterator[Job]:
    expression = "lookup('t', key)?.team"
    settings = f'{SPLIT}fields = {{ team = "{expression}" }}\n[lookups.t]\npath = "teams.csv"\nkey = "key"'
    rng = random.Random(rig.seed)
    for rows in (10, 100_000):
        teams = {f"sub-{row:06}": f"team-{rng.randrange(1000):03}" for row in range(rows)}
        table = "".join(f"{key},{team},chicago\n" for key, team in teams.items())
        (rig.folder / "teams.csv").write_text("key,team,site\n" + table)
        # One key in eleven has no row.
        keys = [f"sub-{rng.randrange(rows + rows // 10):06}" for _ in range(_count(rig, 100_000))]
        records: list[Record] = [{"id": number, "key": key} for number, key in enumerate(keys)]
        expected = [each | {"team": teams[each["key"]]} if each["key"] in teams else each for each in records]
        yield Job(f"`{expression}`", f"{rows:,} rows", settings, logs.events(records), len(records), expected)


def _filters(rig: Rig) -> Iterator[Job]:
    records = logs.sign_ins(_count(rig, 30_000), rig.seed)
    bodies, label = logs.events(records), "2 KB sign-ins"
    yield Job("split alone", label, SPLIT, bodies, len(records), records, "correlationId")
    settings = f'{SPLIT}filter = "properties.status.errorCode === 0"'
    expected = [record for record in records if record["properties"]["status"]["errorCode"] == 0]
    yield Job("filter on a nested field", label, settings, bodies, len(records), expected, "correlationId")


def _nested_splits(rig: Rig) -> Iterator[Job]:
    settings = 'split = "records.properties.flows.flows.flowTuples"\nfields = { rule = "__parents[1].rule" }'
    rng = random.Random(rig.seed)
    for tuples in (10, 5000):
        count = _count(rig, 100_000, tuples)
        flow_logs = [logs.flow_log(number, tuples, rng) for number in range(count // tuples)]
        bodies = [compact({"records": [log]}) for log in flow_logs]
        expected = [
            {"_raw": text, "rule": group["rule"]}
            for log in flow_logs
            for group in log["properties"]["flows"]
            for flow in group["flows"]
            for text in flow["flowTuples"]
        ]
        yield Job("nested split", f"{tuples:,} tuples an event", settings, bodies, count, expected, "_raw")


def _avro(rig: Rig) -> Iterator[Job]:
    for per_file, most in ((1, 50_000), (1000, 100_000)):
        data = Dataset(_count(rig, most, per_file), 200, "template", seed=rig.seed)
        records = [json.loads(body) for body in data.bodies()]
        files = [avro.container(records[at : at + per_file]) for at in range(0, data.count, per_file)]
        yield Job("Avro", f"{per_file:,} to a file", 'decode = "avro"', files, data.count, records)


def _time_step(rig: Rig, job: Job) -> None:
    """Start-up, which includes loading a table, is the cost of a run on the first event alone."""
    with rig.hub() as whole, rig.hub() as first:
        _fill(rig, whole, job.bodies)
        _fill(rig, first, job.bodies[:1])

        def run(name: str) -> Usage:
            if name == "first":
                return _run(rig, first, job.settings)
            usage = _run(rig, whole, job.settings)
            checks.shaped(_records(rig.folder / pipelines.FILE), job.expected, job.key)
            return usage

        usage, start_up = report.in_turns(rig, ["whole", "first"], run).values()
    later_records = job.count - job.count // len(job.bodies)
    costs = (usage.cpu_secs / job.count, (usage.cpu_secs - start_up.cpu_secs) / later_records)
    figures = [*(f"{secs * 1e6:.2f}" for secs in costs), f"{usage.peak_mb:.0f}"]
    report.row(job.step, job.input, f"{job.count:,}", *figures)


def steps(rig: Rig) -> None:
    """Hashes, look-ups, a filter, nested splits and Avro, on small and large inputs"""
    problems = []
    for jobs in (_hashes, _lookups, _filters, _nested_splits, _avro):
        for job in jobs(rig):
            try:
                _time_step(rig, job)
            except checks.BenchError as error:
                problems.append(f"{job.step}, {job.input}: {error}")
    checks.require(not problems, "\n".join(problems))
