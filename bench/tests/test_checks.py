"""A client that skips work must not be able to post a time."""

import json
import unittest

from bench import checks
from bench.data import PROPERTIES, Dataset, compact

DATA = Dataset(count=6, size=200, shape="template", keys=2)


def envelope(number, sequence=None, **changes):
    members = {
        "partitionId": "0",
        "sequenceNumber": number if sequence is None else sequence,
        "offset": "8",
        "enqueuedTime": "2027-01-02T10:05:00.000Z",
        "partitionKey": DATA.machine(number),
        "properties": PROPERTIES,
        "bodyFormat": "json",
        "body": json.loads(DATA.body(number)),
    }
    return compact(members | changes) + b"\n"


class Envelopes(unittest.TestCase):
    def test_only_whole_and_ordered_output_passes(self):
        good = [envelope(number) for number in range(DATA.count)]
        checks.envelopes(good, DATA)
        faults = {
            "a lost event": good[:-1],
            "a repeated event": [*good, envelope(5, sequence=6)],
            "a partition out of order": good[::-1],
            "a key out of order": [envelope(2, sequence=0), good[1], envelope(0, sequence=2), *good[3:]],
            "a changed body": [envelope(0, body={"id": 0, "note": ""}), *good[1:]],
            "lost properties": [envelope(0, properties={}), *good[1:]],
            "a lost key": [envelope(0, partitionKey=None), *good[1:]],
        }
        for name, output in faults.items():
            with self.subTest(name), self.assertRaises(checks.BenchError):
                checks.envelopes(output, DATA)


class Records(unittest.TestCase):
    def test_members_may_be_added_but_not_lost_or_changed(self):
        expected = [{"id": 0, "rpm": 1}, {"id": 1, "rpm": 2}]
        checks.records([record | {"_time": 5} for record in expected], expected)
        for found in (expected[:1], [expected[0], {"id": 1}], [expected[0], {"id": 1, "rpm": 3}]):
            with self.subTest(found), self.assertRaises(checks.BenchError):
                checks.records(found, expected)


class Shaped(unittest.TestCase):
    def test_only_the_expected_records_pass_in_any_order(self):
        first, second = {"id": 0, "user": {"name": "***"}, "_time": 1_800_000_000.123456}, {"id": 1}
        timed = second | {"_time": 5}
        checks.shaped([timed, first | {"_time": 1_800_000_000.1234567}], [first, second], "id")
        faults = {
            "a lost record": [first],
            "a repeated record": [first, timed, timed],
            "a record that was to be dropped": [first, timed, timed | {"id": 2}],
            "a value left unmasked": [first | {"user": {"name": "hana"}}, timed],
            "a member left in": [first | {"address": "203.0.113.1"}, timed],
            "a time cut to milliseconds": [first | {"_time": 1_800_000_000.123}, timed],
            "no time": [first, second],
        }
        for name, found in faults.items():
            with self.subTest(name), self.assertRaises(checks.BenchError):
                checks.shaped(found, [first, second], "id")
