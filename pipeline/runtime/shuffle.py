"""Records that one step's tasks address to the next step's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Ints
from peakscale.algorithms.records import Record
from peakscale.pipeline.runtime.columns import Hold, Parted, as_fields, from_fields
from peakscale.pipeline.storage.store import ArrayWriter, Store, Stored, checksum

BATCH_BYTES = 64 << 20
WRITE_BYTES = 4 << 20  # Records are packed in runs that stay cached.
ONCE_BYTES = 1 << 20  # A file waits for the last of its boxes, and workers take the boxes in any order.
DIRECT_PAIRS = 256 * 256  # Past this many sender-box pairs, records go through relays.


@dataclass
class Outgoing:
    """Record i goes to box `to[i]`, and holds row i, or row `pick[i]`, of each of `fields`.

    Every task of a step must send the same fields with the same types, even if it sends no records.
    `kept` is the task's own result, which goes nowhere. Records that are read just `once` lie in several
    files, each of which goes as soon as the tasks of its boxes are on record.
    """

    to: Ints
    fields: Any  # An array, a dict or a record.
    pick: Ints | None = None
    kept: Any = field(default_factory=dict)
    once: bool = False

    def __post_init__(self) -> None:
        self.fields = as_fields(self.fields)

    def keeping(self, kept: Any) -> Outgoing:
        return replace(self, kept=kept)


@dataclass
class Picked:
    """Records in memory: the receiver copies these rows straight from the sender's arrays."""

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


def _order_by_box(to: Ints) -> tuple[Ints, Ints]:
    counts = np.bincount(to)
    keys = to.astype(np.min_scalar_type(len(counts)))  # For a radix sort.
    return np.argsort(keys, kind="stable"), counts


def by_box(to: Ints) -> Iterator[tuple[int, Ints]]:
    """Each value in `to`, with the ascending places that hold it."""
    order, counts = _order_by_box(to)
    ends = np.cumsum(counts)
    for box in np.flatnonzero(counts):
        yield int(box), order[ends[box] - counts[box] : ends[box]]


def post(
    outgoing: Outgoing, sender: int, writer: ArrayWriter | None, relays: Relays | None
) -> dict[str, Any]:
    """Split records by box, into memory or files. Returns what `Shuffle` needs to find it."""
    labels = {} if relays is None else {"final_box": outgoing.to.astype(np.int32)}
    blank = {
        name: np.empty((0, *array.shape[1:]), array.dtype)
        for name, array in (outgoing.fields | labels).items()
    }
    layout = _layout(blank)
    sources = {name: np.ascontiguousarray(array) for name, array in outgoing.fields.items()}
    order, counts = _order_by_box(outgoing.to if relays is None else relays.divert(sender, outgoing.to))
    # A segment is within one box, and within one write.
    in_pieces = outgoing.once and writer is not None and writer.store.is_local
    write_bytes = BATCH_BYTES if writer is None else ONCE_BYTES if in_pieces else WRITE_BYTES
    write_rows = max(1, min(BATCH_BYTES, write_bytes) // layout.itemsize)
    box_ends = np.cumsum(counts)
    ends = np.union1d(box_ends[counts > 0], np.arange(write_rows, len(order), write_rows)).tolist()
    table, start = [], 0
    places: list[Any] = []
    for box, end in zip(np.searchsorted(box_ends, ends).tolist(), ends, strict=True):
        if (at := start % write_rows) == 0:
            batch = order[start : start + write_rows]
            picked = batch if outgoing.pick is None else outgoing.pick[batch]
            if writer is not None:
                fields = {name: np.take(array, picked, axis=0) for name, array in sources.items()}
                records = _pack(fields | {name: array[batch] for name, array in labels.items()}, layout)
                if in_pieces and start:
                    writer.start_file()
                offset, content = writer.add(records).offset, records.view(np.uint8).reshape(len(batch), -1)
                places += [writer.file] * (places[-1:] != [writer.file])
        span = slice(at, at + end - start)
        if writer is None:
            places.append(Picked(sources, picked[span]))
            table.append((box, end - start, len(places) - 1, 0, 0))
        else:
            where = len(places) - 1, offset + at * layout.itemsize
            table.append((box, end - start, *where, checksum(content[span])))
        start = end
    rows = np.array(table, np.int64).reshape(-1, 5)
    return {"blank": blank, "table": rows, "places": places, "once": outgoing.once}


def _layout(blank: Arrays) -> np.dtype[Any]:
    return np.dtype([(name, array.dtype, array.shape[1:]) for name, array in blank.items()], align=True)


def _pack(fields: Arrays, layout: np.dtype[Any]) -> Array:
    records = np.zeros(len(next(iter(fields.values()))), layout)
    for name, array in fields.items():
        records[name] = array
    return records


# Its sender, length, place, offset and checksum. The place is a file, or with no store a `Picked`.
# Plain tuples, since a task may get hundreds, and objects take several times as long to pickle.
Segment = tuple[int, int, Any, int, int]


@dataclass
class Received:
    """What one task was sent. Besides the fields sent, each record has its `sender`."""

    blank: Arrays
    store: Store | None
    segments: list[Segment]

    def __len__(self) -> int:
        return sum(segment[1] for segment in self.segments)

    def read(self) -> Arrays:
        """All the records, by sender and then in the order sent."""
        records = self._join(self.segments)
        if "sender" in self.blank:  # Relays keep each sender's order, but interleave the senders.
            order = np.argsort(records["sender"], kind="stable")
            return {name: np.take(array, order, axis=0) for name, array in records.items()}
        return records

    def read_as(self, kind: type[Record]) -> Record:
        return from_fields(kind, self.read())

    def read_after(self, own: Any) -> Any:
        """The task's own array, dict or record, with what it was sent at the end of each field."""
        sent = self.read()
        fields = {name: np.concatenate([values, sent.pop(name)]) for name, values in as_fields(own).items()}
        return from_fields(type(own), fields)

    def batches(self) -> Iterator[Arrays]:
        """The records in batches of bounded size: at least one, which may be empty."""
        batch_rows = BATCH_BYTES // _layout(self.blank).itemsize
        start = rows = 0
        for end, (_, length, *_) in enumerate(self.segments):
            if rows and rows + length > batch_rows:
                yield self._join(self.segments[start:end])
                start, rows = end, 0
            rows += length
        yield self._join(self.segments[start:])

    def _join(self, segments: list[Segment]) -> Arrays:
        lengths = [segment[1] for segment in segments]
        senders = {"sender": np.repeat(np.array([segment[0] for segment in segments], np.int32), lengths)}
        joined = {name: np.empty((sum(lengths), *a.shape[1:]), a.dtype) for name, a in self.blank.items()}
        ends, layout = np.cumsum(lengths).tolist(), _layout(self.blank)

        def fill(number: int) -> None:
            _, length, place, offset, expected = segments[number]
            span = slice(ends[number] - length, ends[number])
            if self.store is None:
                for name, array in joined.items():  # With the default mode, `take` would fill a buffer first.
                    np.take(place.fields[name], place.rows, 0, array[span], mode="clip")
            else:
                records = Stored(self.store, place, offset, layout, (length,), expected).load()
                for name, array in joined.items():
                    array[span] = records[name]

        if self.store is None:
            for number in range(len(segments)):
                fill(number)
        else:
            self.store.each(fill, range(len(segments)))
        return senders | joined


class Shuffle(Parted):
    """What a step's tasks sent, as an argument of a later step: each task gets a `Received`."""

    def __init__(self, posted: list[dict[str, Any]], boxes: int, store: Store | None, key: str) -> None:
        self.key = key
        self.hold = Hold()
        self._store = store
        self._blank = posted[0]["blank"]
        self._once = posted[0]["once"]
        self._places = [sent["places"] for sent in posted]
        table = np.concatenate([sent["table"] for sent in posted])
        senders = np.repeat(np.arange(len(posted)), [len(sent["table"]) for sent in posted])
        order = np.argsort(table[:, 0], kind="stable")
        self._table, self._senders = table[order], senders[order]
        self._starts = np.searchsorted(self._table[:, 0], np.arange(boxes + 1))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def part(self, index: int) -> Received:
        span = slice(self._starts[index], self._starts[index + 1])
        rows = zip(self._senders[span].tolist(), self._table[span].tolist(), strict=True)
        segments = [
            (sender, length, self._places[sender][place], offset, expected)
            for sender, (_, length, place, offset, expected) in rows
        ]
        return Received(self._blank, self._store, segments)

    def spent_by(self, index: int) -> list[str]:
        """The files that this box's task will never need again."""
        return [segment[2] for segment in self.part(index).segments] if self._once else []


def forward(received: Received, once: bool) -> Outgoing:
    """A relay's task."""
    records = received.read()
    return Outgoing(records.pop("final_box"), records, once=once)
