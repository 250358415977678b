#!/usr/bin/env python3
"""Runs the client's end-to-end cases against the hub in EVENTHUB_CONNECTION_STRING.

The key needs the Send and Listen rights. About 6,300 events, 2 MB in all, are left in the hub, so use
one that nothing else reads. With STORAGE_CONNECTION_STRING, checkpoints go to blobs too, in a
container named hubcap-check that is left behind.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

VARIABLE = "EVENTHUB_CONNECTION_STRING"
CLOCK_SLACK = timedelta(minutes=5)


class CheckError(Exception):
    """The hub or Hubcap did not do what was expected."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise CheckError(f"{what}: expected {str(wanted)[:200]}, found {str(found)[:200]}")


class Case:
    """One case's folder, and the tag that marks its events."""

    def __init__(self, hubcap: list[str], folder: Path) -> None:
        self.hubcap = hubcap
        self.folder = folder
        self.tag = uuid.uuid4().hex
        self.since = (datetime.now(UTC) - CLOCK_SLACK).isoformat()
        self.environment = dict(os.environ)
        self.configure("")

    def configure(self, settings: str) -> None:
        connection = f'[connections.hub]\nconnection_string = {{ env = "{VARIABLE}" }}\n'
        (self.folder / "hubcap.toml").write_text(connection + settings)

    def run(self, *arguments: str, stdin: str = "", code: int = 0) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [*self.hubcap, *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=self.folder,
            env=self.environment,
            timeout=300,
            check=False,
        )
        if done.returncode != code:
            raise CheckError(f"`hubcap {arguments[0]}` exited with {done.returncode}: {done.stderr.strip()}")
        return done

    def send(self, bodies: list[str], *flags: str, code: int = 0) -> dict[str, Any]:
        sent = self.run("send", f"--property=check={self.tag}", *flags, stdin="\n".join(bodies), code=code)
        return dict(json.loads(sent.stdout))

    def ours(self, lines: str) -> list[Any]:
        records = map(json.loads, lines.splitlines())
        return [record for record in records if record["properties"].get("check") == self.tag]

    def read(self) -> list[Any]:
        return self.ours(self.run("consume", "--until-end", "--from", self.since).stdout)


def partitions(case: Case) -> None:
    hub = json.loads(case.run("partitions", "--json").stdout)
    expect([partition["id"] for partition in hub["partitions"]], hub["partitionIds"], "partitions")
    last = hub["partitionIds"][-1]
    case.send(["here"], "--partition-id", last)
    expect([record["partitionId"] for record in case.read()], [last], "the event's partition")


def keyed_order(case: Case) -> None:
    case.send([str(number) for number in range(250)], "--partition-key", case.tag)
    records = case.read()
    expect([record["body"] for record in records], list(range(250)), "bodies in order")
    places = {(record["partitionId"], record["partitionKey"]) for record in records}
    expect(places, {(records[0]["partitionId"], case.tag)}, "partitions and keys")


def typed_properties(case: Case) -> None:
    properties = {"check": case.tag, "count": 9007199254740993, "ratio": 0.5, "on": True}
    case.configure(f"""[functions.send]
type = "send_event"
payload = '{{"text": "((text))"}}'
properties = '{json.dumps(properties)}'
message_id = "m-1"
""")
    case.run("call", "send", "--param", 'text=日本語 "quoted"')
    found = [(record["body"], record["properties"], record["messageId"]) for record in case.read()]
    expect(found, [({"text": '日本語 "quoted"'}, properties, "m-1")], "the event")


def large_events(case: Case) -> None:
    fits, too_large = "x" * 200_000, "y" * 21_000_000
    result = case.send([fits] * 4 + [too_large[:20_000_000], too_large], "--partition-key", "large", code=2)
    expect((result["sent"], [failure["line"] for failure in result["failures"]]), (4, [5, 6]), "the result")
    expect([record["body"] for record in case.read()], [fits] * 4, "the large events")


def websockets(case: Case) -> None:
    case.configure('transport = "websocket"\n')
    case.send(["over websockets"])
    expect([record["body"] for record in case.read()], ["over websockets"], "bodies")


def unknown_partition(case: Case) -> None:
    refused = case.run("send", "x", "--partition-id", "9999", code=1)
    expect("9999" in refused.stderr, True, f"the partition is named in {refused.stderr!r}")


def wrong_key(case: Case) -> None:
    case.environment[VARIABLE] = re.sub("(?i)(SharedAccessKey=|sig=)", r"\1wrong", os.environ[VARIABLE])
    refused = case.run("send", "x", code=1)
    expect("unauthorized" in refused.stderr, True, f"the cause is named in {refused.stderr!r}")


def backlog(case: Case) -> None:
    """One throughput unit throttles this send, and the read asks for thousands of events at once."""
    bodies = [str(number) for number in range(6000)]
    expect(case.send(bodies, "--partition-key", case.tag)["sent"], len(bodies), "the events sent")
    expect([str(record["body"]) for record in case.read()], bodies, "bodies in order")


def group_token(case: Case) -> None:
    log = case.run("consume", "--until-end", "--from", case.since, "--log-level", "debug").stderr
    expect("token for the whole group was refused" in log, False, "a token was needed for each partition")


def missing_hub(case: Case) -> None:
    """A key of one hub alone is refused for another, so either answer will do."""
    case.environment[VARIABLE] = re.sub("(?i);?EntityPath=[^;]*", "", os.environ[VARIABLE])
    case.hubcap = [case.hubcap[0], "--event-hub", case.tag]
    refused = case.run("partitions", code=1).stderr
    expect("was not found" in refused or "unauthorized" in refused, True, f"the cause is in {refused!r}")


def short_idle_timeout(case: Case) -> None:
    """The service accepts the timeout that is announced, and answers pings between its heartbeats."""
    case.configure("reconnect.idle_timeout_ms = 2000\nreceive.watchdog_secs = 600\n")
    command = [*case.hubcap, "consume", "--from", "latest", "--log-level", "info"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd=case.folder, text=True
    ) as reader:
        with contextlib.suppress(subprocess.TimeoutExpired):
            reader.wait(6)
        expect(reader.poll(), None, "the reader's exit code")
        reader.terminate()
        expect("silent" in reader.communicate()[1], False, "a quiet connection was dropped")


def position_past_the_end(case: Case) -> None:
    resume(case, "")
    for path in case.folder.glob(".hubcap/checkpoints/*/partition-*.json"):
        stored = json.loads(path.read_text())
        stored["data"] |= {"sequenceNumber": 1 << 50, "offset": str(1 << 60), "epoch": None}
        path.write_text(json.dumps(stored))
    refused = case.run("run", "--until-end", code=1).stderr
    expect("past the end" in refused, True, f"the cause is in {refused!r}")


def resume(case: Case, checkpoint: str) -> None:
    case.configure(f"""{checkpoint}
[functions.read]
type = "consume"
start_position = "latest"
[destinations.out]
type = "stdout"
[pipelines.check]
source = "read"
to = ["out"]
""")
    case.run("checkpoints", "reset", "--to", "latest")
    for bodies in (["a", "b"], [], ["c"]):
        case.send(bodies, "--partition-key", "resume")
        delivered = case.ours(case.run("run", "--until-end").stdout)
        expect([record["body"] for record in delivered], bodies, "what a run delivered")


def file_checkpoints(case: Case) -> None:
    resume(case, "")


def blob_checkpoints(case: Case) -> None:
    store = 'store = "blob", container = "hubcap-check"'
    resume(case, f'checkpoint = {{ {store}, connection_string = {{ env = "STORAGE_CONNECTION_STRING" }} }}')


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hubcap", default="hubcap", help="the program to check (hubcap)")
    parser.add_argument("--event-hub", help="the hub, when the connection string has no EntityPath")
    arguments = parser.parse_args()
    if VARIABLE not in os.environ:
        parser.error(f"{VARIABLE} is not set")
    program = str(Path(arguments.hubcap).resolve()) if os.sep in arguments.hubcap else arguments.hubcap
    hubcap = [program, *(["--event-hub", arguments.event_hub] if arguments.event_hub else [])]

    checks: list[Callable[[Case], None]] = [partitions, keyed_order, typed_properties, large_events]
    checks += [websockets, unknown_partition, wrong_key, file_checkpoints]
    checks += [backlog, group_token, missing_hub, short_idle_timeout, position_past_the_end]
    checks += [blob_checkpoints] if "STORAGE_CONNECTION_STRING" in os.environ else []
    failed = 0
    for check in checks:
        with tempfile.TemporaryDirectory(prefix="hubcap-check-") as folder:
            try:
                check(Case(hubcap, Path(folder)))
                print(f"ok      {check.__name__}", flush=True)
            except (CheckError, OSError, subprocess.TimeoutExpired) as error:
                print(f"FAILED  {check.__name__}: {error}", flush=True)
                failed += 1
    print(f"{len(checks) - failed} of {len(checks)} cases hold")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
