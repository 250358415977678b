"""Cases that run `hubcap run --until-end`. The SDKs have no counterpart."""

import gzip
import json
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import Any

from . import checks, report
from .data import Dataset
from .rig import API_TOKEN, HUBCAP, Hub, Rig, Usage
from .throughput import dataset

FILE = "out/events.jsonl"
TO_FILE = f'type = "file"\npath = "{FILE}"\n'
EXPRESSIONS = """
filter = "temperature > 20"
fields = { fahrenheit = "temperature * 1.8 + 32", origin = "`plant/${__partitionId}`" }
"""

# Five times as often as the console asks.
POLL_SECS = 0.2

Work = Callable[[Rig, Hub, Dataset], Usage]


def run(rig: Rig, hub: Hub, destination: str, source: str = "", flags: tuple[str, ...] = ()) -> Usage:
    """`source` holds further keys of the consume function `events`, and may end with tables of its own."""
    tables = f"""
[functions.events]
type = "consume"
connection = "bench"
{source}
[pipelines.bench]
source = "events"
to = ["out"]

[destinations.out]
{destination}
"""
    return rig.measure([rig.hubcap, "run", "--until-end", *flags], hub, tables=tables)


@contextmanager
def _collector() -> Iterator[tuple[str, Callable[[], bytes]]]:
    """A loopback server that accepts every POST. Yields its address and a way to get all that it was sent."""
    requests: list[tuple[bytes, bool]] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append((body, self.headers["Content-Encoding"] == "gzip"))
            reply = b'{"text":"Success","code":0}'
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, format: str, *args: object) -> None:
            pass

    def received() -> bytes:
        return b"".join(
            (gzip.decompress(body) if packed else body).rstrip() + b"\n" for body, packed in requests
        )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def _json_values(text: str) -> Iterator[Any]:
    """Splunk's collector takes values with or without white space between them."""
    decoder, position = json.JSONDecoder(), 0
    while position < len(text):
        if text[position].isspace():
            position += 1
        else:
            value, position = decoder.raw_decode(text, position)
            yield value


def _file(rig: Rig, hub: Hub, data: Dataset, flags: tuple[str, ...] = ()) -> Usage:
    usage = run(rig, hub, TO_FILE, flags=flags)
    checks.envelopes(checks.lines(rig.folder / FILE), data)
    return usage


def _listening(rig: Rig, hub: Hub, data: Dataset) -> Usage:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    done = Event()
    answered: list[str] = []

    def watch() -> None:
        while not done.wait(POLL_SECS):
            for path in ("/metrics", "/api/status", "/api/history", "/api/logs"):
                with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port)) as server:
                    server.request("GET", path, headers={"Authorization": f"Bearer {API_TOKEN}"})
                    answered.extend([path] if server.getresponse().status == 200 else [])

    Thread(target=watch).start()
    try:
        usage = _file(rig, hub, data, ("--listen", f"127.0.0.1:{port}"))
    finally:
        done.set()
    checks.require(len(set(answered)) == 4, "the run ended before the metrics and the console were read")
    return usage


def _http(rig: Rig, hub: Hub, data: Dataset) -> Usage:
    with _collector() as (url, received):
        usage = run(rig, hub, f'type = "http"\nurl = "{url}/events"')
    checks.envelopes(received().splitlines(keepends=True), data)
    return usage


def _splunk(rig: Rig, hub: Hub, data: Dataset) -> Usage:
    with _collector() as (url, received):
        usage = run(rig, hub, f'type = "splunk_hec"\nurl = "{url}"\ntoken = "bench-token"')
    events = (value["event"] for value in _json_values(received().decode()))
    checks.records(events, map(json.loads, data.bodies()))
    return usage


def _event_hub(rig: Rig, hub: Hub, data: Dataset) -> Usage:
    with rig.hub() as copy:
        connection = f'[connections.copy]\nconnection_string = "{copy.connection_string}"'
        usage = run(rig, hub, f'type = "event_hub"\nconnection = "copy"\n{connection}')
        checks.envelopes(rig.read_back(copy), data)
    return usage


def _iceberg(rig: Rig, hub: Hub, data: Dataset) -> Usage:
    from pyiceberg.table import StaticTable  # Slow to import, and only this case needs it.

    usage = run(rig, hub, 'type = "iceberg"\nwarehouse = "out"\ntable = "bench.events"')
    newest = max((rig.folder / "out").rglob("*.metadata.json"))
    rows = StaticTable.from_metadata(str(newest)).scan().to_arrow().to_pylist()
    checks.records(rows, map(json.loads, data.bodies()))
    return usage


def _archive(rig: Rig, hub: Hub, data: Dataset, compression: str = "gzip") -> Usage:
    usage = run(rig, hub, f'type = "archive"\nlocation = "out"\ncompression = "{compression}"')
    # Names sort by time, partition and first event.
    stored = b"".join(path.read_bytes() for path in sorted((rig.folder / "out").rglob("*.jsonl*")))
    lines = gzip.decompress(stored) if compression == "gzip" else stored
    checks.envelopes(lines.splitlines(keepends=True), data)
    return usage


def _expressions(rig: Rig, hub: Hub, data: Dataset) -> Usage:
    usage = run(rig, hub, TO_FILE, EXPRESSIONS)
    expected = (
        body
        | {"fahrenheit": body["temperature"] * 1.8 + 32, "origin": f"plant/{body['id'] % hub.partitions}"}
        for body in map(json.loads, data.bodies())
        if body["temperature"] > 20
    )
    found = (json.loads(line)["body"] for line in checks.lines(rig.folder / FILE))
    checks.records(found, expected)
    return usage


def _compare(rig: Rig, data: Dataset, works: dict[str, Work]) -> None:
    with rig.hub() as hub:
        rig.fill(hub, data)
        results = report.in_turns(rig, list(works), lambda name: works[name](rig, hub, data))
    for name, usage in results.items():
        report.throughput(f"{name}, {data.size} B", data.count, {HUBCAP: usage})


def file(rig: Rig) -> None:
    """Run a pipeline to a file"""
    _compare(rig, dataset(rig, 200), {"file": _file})


def http(rig: Rig) -> None:
    """Run a pipeline to an HTTP endpoint"""
    _compare(rig, dataset(rig, 200), {"http": _http})


def splunk_hec(rig: Rig) -> None:
    """Run a pipeline to Splunk's HTTP Event Collector"""
    _compare(rig, dataset(rig, 200), {"splunk_hec": _splunk})


def event_hub(rig: Rig) -> None:
    """Run a pipeline to another hub"""
    _compare(rig, dataset(rig, 200), {"event_hub": _event_hub})


def archive(rig: Rig) -> None:
    """Run a pipeline to an archive, with gzip and without"""
    works: dict[str, Work] = {"archive": _archive, "uncompressed": partial(_archive, compression="none")}
    for size in (200, 1024):
        _compare(rig, dataset(rig, size), works)


def iceberg(rig: Rig) -> None:
    """Run a pipeline to an Iceberg table"""
    # Bodies with the same four members each, as a table's rows have.
    _compare(rig, dataset(rig, 200, "template"), {"iceberg": _iceberg})


def expressions(rig: Rig) -> None:
    """Run a pipeline with a filter and two computed fields"""
    for size in (200, 1024):
        _compare(rig, dataset(rig, size), {"no expressions": _file, "filter and fields": _expressions})


def listen(rig: Rig) -> None:
    """Run a pipeline with and without the metrics and the console being read"""
    _compare(rig, dataset(rig, 200, share=4), {"not listening": _file, "listening": _listening})
