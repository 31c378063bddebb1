"""Records that one step's tasks address to the next step's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Ints
from peakscale.pipeline.columns import Lease, Parted
from peakscale.pipeline.store import ArrayWriter, Store, Stored

BATCH_BYTES = 64 << 20
DIRECT_PAIRS = 256 * 256  # Past this many sender-box pairs, mail goes through relays.


@dataclass
class Mail:
    """Record i goes to box `to[i]`, and holds row i, or row `pick[i]`, of each of `fields`.

    Every task of a step must send the same fields with the same types, even if it sends no records.
    """

    to: Ints
    fields: Arrays
    pick: Ints | None = None


@dataclass
class Picked:
    """Mail in memory: the receiver copies these rows straight from the sender's arrays."""

    fields: Arrays
    rows: Ints


@dataclass(frozen=True)
class Relays:
    """A grid between senders and boxes, so that reads grow as parts^1.5 and not as parts^2."""

    stride: int
    width: int
    count: int

    @classmethod
    def between(cls, senders: int, boxes: int) -> Relays | None:
        if senders * boxes <= DIRECT_PAIRS:
            return None
        stride = math.isqrt(senders)
        width = math.ceil(boxes / stride)
        return cls(stride, width, stride * math.ceil(boxes / width))

    def divert(self, sender: int, to: Ints) -> Ints:
        # Strided, since neighbouring senders write to the same few boxes and would swamp one relay.
        return to // self.width * self.stride + sender % self.stride


def by_box(to: Ints) -> Iterator[tuple[int, Ints]]:
    """Each value in `to`, with the ascending places that hold it."""
    counts = np.bincount(to)
    order = np.argsort(to.astype(np.uint16) if len(counts) <= 1 << 16 else to, kind="stable")  # A radix sort.
    ends = np.cumsum(counts)
    for box in np.flatnonzero(counts):
        yield int(box), order[ends[box] - counts[box] : ends[box]]


def post(mail: Mail, sender: int, writer: ArrayWriter | None, relays: Relays | None) -> dict[str, Any]:
    """Split mail by box, into memory or a file. Returns what `Inbox` needs to find it."""
    labels = {} if relays is None else {"final_box": mail.to.astype(np.int32)}
    blank = {
        name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in (mail.fields | labels).items()
    }
    layout = _layout(blank)
    batch_rows = max(1, BATCH_BYTES // layout.itemsize)
    table, held = [], []
    sources = {name: np.ascontiguousarray(array) for name, array in mail.fields.items()}
    for box, chosen in by_box(mail.to if relays is None else relays.divert(sender, mail.to)):
        for start in range(0, len(chosen), batch_rows):
            batch = chosen[start : start + batch_rows]
            picked = batch if mail.pick is None else mail.pick[batch]
            if writer is None:
                held.append(Picked(sources, picked))
                table.append((box, len(batch), len(held) - 1, 0))
            else:
                fields = {name: np.take(array, picked, axis=0) for name, array in sources.items()}
                fields |= {name: array[batch] for name, array in labels.items()}
                stored = writer.add(_pack(fields, layout))
                table.append((box, len(batch), stored.offset, stored.checksum))
    place = held if writer is None else writer.file
    return {"blank": blank, "table": np.array(table, np.int64).reshape(-1, 4), "place": place}


def _layout(blank: Arrays) -> np.dtype[Any]:
    return np.dtype([(name, array.dtype, array.shape[1:]) for name, array in blank.items()], align=True)


def _pack(fields: Arrays, layout: np.dtype[Any]) -> Array:
    records = np.zeros(len(next(iter(fields.values()))), layout)
    for name, array in fields.items():
        records[name] = array
    return records


@dataclass
class Received:
    """What one task was sent. Besides the mail's own fields, each record has its `sender`."""

    blank: Arrays
    segments: list[tuple[int, int, Picked | Stored]]  # Sender, length and content.

    def __len__(self) -> int:
        return sum(length for _, length, _ in self.segments)

    def read(self) -> Arrays:
        """All the records, by sender and then in the order sent."""
        records = self._join(self.segments)
        if "sender" in self.blank:  # Relays keep each sender's order, but interleave the senders.
            order = np.argsort(records["sender"], kind="stable")
            return {name: np.take(array, order, axis=0) for name, array in records.items()}
        return records

    def batches(self) -> Iterator[Arrays]:
        """The records in batches of bounded size: at least one, which may be empty."""
        batch_rows = BATCH_BYTES // _layout(self.blank).itemsize
        start = rows = 0
        for end, (_, length, _) in enumerate(self.segments):
            if rows and rows + length > batch_rows:
                yield self._join(self.segments[start:end])
                start, rows = end, 0
            rows += length
        yield self._join(self.segments[start:])

    def _join(self, segments: list[tuple[int, int, Picked | Stored]]) -> Arrays:
        lengths = [length for _, length, _ in segments]
        senders = {"sender": np.repeat(np.array([sender for sender, _, _ in segments], np.int32), lengths)}
        joined = {name: np.empty((sum(lengths), *a.shape[1:]), a.dtype) for name, a in self.blank.items()}
        ends = np.cumsum(lengths)

        def fill(number: int) -> None:
            _, length, content = segments[number]
            records = content.load() if isinstance(content, Stored) else content.fields
            for name, array in joined.items():
                span = array[ends[number] - length : ends[number]]
                if isinstance(content, Stored):
                    span[:] = records[name]
                else:  # With the default mode, `take` would fill a buffer first.
                    np.take(records[name], content.rows, 0, span, mode="clip")

        if segments and isinstance(first := segments[0][2], Stored):
            first.store.each(fill, range(len(segments)))
        else:
            for number in range(len(segments)):
                fill(number)
        return senders | joined


class Inbox(Parted):
    """A step's mail, as an argument of a later step: each task gets a `Received`."""

    def __init__(self, posted: list[dict[str, Any]], boxes: int, store: Store | None, key: str) -> None:
        self.key = key
        self.lease = Lease()
        self._store = store
        self._blank = posted[0]["blank"]
        self._layout = _layout(self._blank)
        self._places = [sent["place"] for sent in posted]
        table = np.concatenate([sent["table"] for sent in posted])
        senders = np.repeat(np.arange(len(posted)), [len(sent["table"]) for sent in posted])
        order = np.argsort(table[:, 0], kind="stable")
        self._table, self._senders = table[order], senders[order]
        self._starts = np.searchsorted(self._table[:, 0], np.arange(boxes + 1))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def part(self, index: int) -> Received:
        span = slice(self._starts[index], self._starts[index + 1])
        segments = []
        for sender, (_, length, offset, checksum) in zip(
            self._senders[span].tolist(), self._table[span].tolist(), strict=True
        ):
            place = self._places[sender]
            if self._store is None:
                segments.append((sender, length, place[offset]))
            else:
                stored = Stored(self._store, place, offset, self._layout, (length,), checksum)
                segments.append((sender, length, stored))
        return Received(self._blank, segments)


def forward(received: Received) -> Mail:
    """A relay's task."""
    records = received.read()
    return Mail(records.pop("final_box"), records)
