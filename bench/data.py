"""Seeded events. Each body holds its own `id`, so any output can be checked event by event."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

Shape = Literal["flat", "nested", "non-ASCII", "pretty-printed", "template"]

PROPERTIES = {"plant": "chicago", "line": "assembly-4"}
TEMPLATE = '{"id":((id)),"machineId":"((machineId))","temperature":((temperature)),"note":"((note))"}'

WORDS = ["pump", "valve", "steady", "warning", "inlet", "bearing", "idle", "north", "pressure", "cycle"]
OTHER_WORDS = ["température", "größe", "давление", "圧力", "온도", "ضغط", "βαλβίδα", "🔥"]
# Bodies repeat, but for their `id`, after this many bytes.
POOL_BYTES = 4 << 20


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


@dataclass(frozen=True)
class Dataset:
    """`count` JSON bodies of about `size` bytes. With `keys`, `machineId` takes that many values."""

    count: int
    size: int
    shape: Shape = "flat"
    keys: int = 0
    seed: int = 1

    def body(self, number: int) -> bytes:
        rest = self._pool[number % len(self._pool)]
        if self.shape == "template":
            return b'{"id":%d,"machineId":"%s",%s' % (number, self.machine(number).encode(), rest)
        return (b'{\n  "id": %d,%s' if self.shape == "pretty-printed" else b'{"id":%d,%s') % (number, rest)

    def machine(self, number: int) -> str:
        return f"machine-{number % (self.keys or 100):05}"

    def bodies(self) -> Iterator[bytes]:
        return map(self.body, range(self.count))

    def parameters(self) -> Iterator[bytes]:
        """Input lines for `TEMPLATE`, in another order so that copying them is not the answer."""
        return (compact(dict(reversed(json.loads(body).items()))) for body in self.bodies())

    @cached_property
    def _pool(self) -> list[bytes]:
        """The ends of bodies: everything after the members that depend on the event's number."""
        rng = random.Random(self.seed)
        count = min(self.count, max(1, POOL_BYTES // self.size))
        return [self._encode(self._members(rng))[1:] for _ in range(count)]

    def _encode(self, members: dict[str, Any]) -> bytes:
        return json.dumps(members, indent=2).encode() if self.shape == "pretty-printed" else compact(members)

    def _members(self, rng: random.Random) -> dict[str, Any]:
        members: dict[str, Any] = {"temperature": round(rng.uniform(10, 100), 1), "note": ""}
        leading = len('"id":123456,') + (
            len('"machineId":"machine-00000",') if self.shape == "template" else 0
        )
        room = self.size - leading - len(self._encode(members))
        while self.shape != "template":
            member = {f"{rng.choice(WORDS)}{len(members)}": self._value(rng, depth=0)}
            length = len(self._encode(member)) - (2 if self.shape == "pretty-printed" else 1)
            if length > room:
                break
            members |= member
            room -= length
        members["note"] = " ".join(rng.choices(WORDS, k=max(room, 0) // 4 + 1))[: max(room, 0)]
        return members

    def _value(self, rng: random.Random, depth: int) -> object:
        if self.shape in ("nested", "pretty-printed") and depth < 3 and rng.random() < 0.7 - depth / 5:
            items = {word: self._value(rng, depth + 1) for word in rng.sample(WORDS, 2)}
            return items if rng.random() < 0.6 else list(items.values())
        text = " ".join(rng.choices(OTHER_WORDS if self.shape == "non-ASCII" else WORDS, k=rng.randint(1, 3)))
        number = rng.randrange(100_000)
        return rng.choice([text, text, number, number / 100, rng.random() < 0.5])
