"""An output folder: who may write it, and how a finished result replaces the one before."""

from __future__ import annotations

import dataclasses
import errno
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from peakscale.algorithms.errors import InputError, JobError
from peakscale.pipeline.runtime.checkpoints import forget_writer
from peakscale.pipeline.runtime.progress import log
from peakscale.pipeline.sources.readings import InputChangedError
from peakscale.pipeline.storage.access import Access, access_to, close_like, grant
from peakscale.pipeline.storage.filesystems import ABSENT, NO_ROOM, DiskFullError
from peakscale.pipeline.storage.lock import LOCK_NAMES, exclusive
from peakscale.pipeline.storage.store import DamagedFileError, Store, checksum, unique_name

FORMAT_VERSION = 2
SUMMARY = "summary.json"
RESULT_FILES = ["clusters.parquet", "tree.parquet", "changes.parquet", "report.html"]
OWN_NAMES = (SUMMARY, *RESULT_FILES, "labels", "state")
MARKER = "peakscale.json"  # In state/: shows that the names above are ours to replace.
JOURNAL = "publishing.json"  # In state/: a whole result lies ready, and whoever comes next puts it in place.
WORK_NAME = re.compile(r"[0-9a-f]{16}-[ab]")
LABELS_NAME = re.compile(r"part-\d{6}\.parquet")
CHEAP_SECONDS = 60
MOST_REPAIRS = 20  # Each replays the job's record, so past this many it is quicker to start again.


def labels_name(number: int) -> str:
    return f"part-{number:06d}.parquet"


def _sealed(record: dict[str, Any], indent: int | None = None) -> bytes:
    """JSON with a checksum of its values, which survives reformatting."""
    plain = json.loads(json.dumps(record, allow_nan=False))
    return json.dumps(plain | {"checksum": _checksum_of(plain)}, indent=indent).encode() + b"\n"


def _checksum_of(record: dict[str, Any]) -> str:
    values = {name: value for name, value in record.items() if name != "checksum"}
    return f"{checksum(json.dumps(values, sort_keys=True).encode()):016x}"


def _read_record(store: Store, name: str) -> dict[str, Any]:
    content = store.read_bytes(name)
    try:
        record = json.loads(content)
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError):
        raise store.damaged(name, "damaged, or was not written by peakscale") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{store.path(name)} has format_version {version}, and this peakscale reads up to "
            f"{FORMAT_VERSION}. Upgrade peakscale."
        )
    if record.get("checksum") != _checksum_of(record):
        raise store.damaged(name, "altered")
    return record


def read_summary(root: Store) -> dict[str, Any]:
    with suppress(*ABSENT):
        return _read_record(root, SUMMARY)
    state = root.child("state")
    if state.holds(JOURNAL):  # A recut in place could not be run again without this.
        with exclusive(state) as check:
            _follow_journal(dataclasses.replace(root, guard=check))
        return read_summary(root)
    if state.holds(MARKER):
        raise InputError(f"{root.url} is not finished. Run its command again to resume it.")
    raise InputError(f"{root.url} is not a peakscale run: it has no {SUMMARY}.")


def pinned(root: Store, summary: dict[str, Any]) -> Store:
    """`root`, for reading the result that has this summary. Once that is replaced, reading says so."""
    return dataclasses.replace(root, check_current=partial(_refuse_replaced, root, summary["checksum"]))


def _refuse_replaced(root: Store, summary_checksum: str) -> None:
    # A summary goes before any other file of its result, so while it stands, they were all its own.
    with suppress(*ABSENT):
        if summary_checksum.encode() in root.read_bytes(SUMMARY):
            return
    raise JobError(
        f"the run at {root.url} was replaced or removed after it was opened. Open it again."
    ) from None


@dataclass
class Draft:
    """A result in the making. All of it stays in `work` until `publish`."""

    root: Store
    work_name: str
    resumed: bool
    published: bool = False
    repaired: list[str] = field(default_factory=list)  # The damaged files met so far.

    @property
    def work(self) -> Store:
        return self.root.child(f"state/{self.work_name}")

    def create(self) -> None:
        self.work.create()
        if self.root.is_local:  # The work holds the next labels, and the rows themselves.
            results = [self.root.path(name) for name in (SUMMARY, *RESULT_FILES, "labels")]
            others = set(_work_names(self.root)) - {self.work_name}
            states = [self.root.path(f"state/{name}") for name in sorted(others)]
            close_like(self.work.url, [*results, *_label_paths(self.root), *states])

    @contextmanager
    def rebuilding(self) -> Iterator[None]:
        """Clear away what has stopped the job. If an earlier attempt left it, the job may go on."""
        try:
            with _naming_disk_faults(self.root):
                yield
        except DiskFullError:
            if not self._delete_abandoned():
                raise
        except InputChangedError:
            if not self._discard():
                raise
            log.warning("Starting again, because the input has changed since the last attempt.")
        except DamagedFileError as error:
            if error.folder != self.work.url:  # The run that a recut reads: no new attempt mends that.
                raise
            if not self._repair(error):
                raise

    def _repair(self, error: DamagedFileError) -> bool:
        """If the step's own inputs have been deleted, they are the next to be missed and made again."""
        is_hopeful = error.file not in self.repaired and len(self.repaired) < MOST_REPAIRS
        self.repaired.append(error.file)
        if is_hopeful and forget_writer(self.work, error.file):
            if self.resumed:
                log.warning("Repeating a step, because %s", error)
            return self.resumed
        if goes_on := self._discard():
            log.warning("Starting again, because %s", error)
        return goes_on

    def _discard(self) -> bool:
        """Returns whether the work was an earlier attempt's."""
        self.work.remove_all()
        self.create()
        resumed, self.resumed = self.resumed, False
        return resumed

    def _delete_abandoned(self) -> bool:
        """Publishing would delete other jobs' unfinished work too, only later."""
        if self.root.holds(f"state/{JOURNAL}"):  # Our own result lies ready, and must not be written again.
            return False
        abandoned = [work for work in _unfinished(self.root) if work != self.work]
        for work in abandoned:
            log.warning("The disk is full. Deleting %s, the unfinished work of another job.", work.url)
            work.remove_all()
        return any(not work.names() for work in abandoned)

    def publish(
        self, labels: list[str], files: dict[str, bytes], summary: dict[str, Any], kept: set[str]
    ) -> None:
        """Put the result in place, and then delete the work that it does not keep.

        The result before it is not touched until every byte of this one is written.
        """
        version = {"format_version": FORMAT_VERSION}
        files = files | {SUMMARY: _sealed(version | summary | {"state": self.work_name}, indent=2)}
        for name, content in files.items():
            self.work.write_bytes(name, content)
        journal: dict[str, Any] = {"work": self.work_name, "labels": labels, "files": [*files]}
        journal.update(version, kept=[*kept])
        if self.root.is_local:
            self._inherit_access(labels, list(files))
            journal["labels_access"] = access_to([self.root.path("labels")])
        self.root.child("state").write_bytes(JOURNAL, _sealed(journal))
        _follow_journal(self.root)
        self.published = True

    def _inherit_access(self, labels: list[str], files: list[str]) -> None:
        to_labels = access_to(_label_paths(self.root))
        for name in labels:
            grant(self.work.path(name), to_labels)
        for name in files:
            grant(self.work.path(name), access_to([self.root.path(name)]))


def _label_paths(root: Store) -> list[str]:
    folder = root.child("labels")
    return [folder.path(name) for name in folder.names() if LABELS_NAME.fullmatch(name)]


def _work_names(root: Store) -> list[str]:
    return list(filter(WORK_NAME.fullmatch, root.child("state").names()))


def _unfinished(root: Store) -> list[Store]:
    finished = _finished_work(root)
    if finished is None and root.holds(SUMMARY):  # It is damaged, so any of the folders may be its model.
        return []
    return [root.child(f"state/{name}") for name in _work_names(root) if name != finished]


@contextmanager
def _naming_disk_faults(root: Store) -> Iterator[None]:
    try:
        yield
    except DiskFullError:
        raise _disk_full(root) from None
    except OSError as error:
        if error.errno in NO_ROOM:
            raise _disk_full(root) from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and root.url in str(error):
            raise JobError(f"cannot write to {root.url}: {error.strerror}. Name another output.") from None
        raise


def _disk_full(root: Store) -> DiskFullError:
    message = f"the disk that holds {root.url} is full. Free some space and run the job again."
    with suppress(JobError):
        for work in _unfinished(root):
            message += f"\nUnfinished work takes {work.size() / 1e6:,.1f} MB in {work.url}."
            message += " Delete that folder if you will not resume its job."
    return DiskFullError(message)


def _follow_journal(root: Store) -> str | None:
    """Finish a publication from wherever it stopped. Returns the name of its work folder."""
    state = root.child("state")
    try:
        journal = _read_record(state, JOURNAL)
        work = state.child(journal["work"])
        if work.holds(SUMMARY):
            access = journal.get("labels_access")
            _put_in_place(root, work, journal["labels"], journal["files"], access and Access(*access))
    except FileNotFoundError:
        if state.holds(JOURNAL):
            raise
        return None
    except DamagedFileError:
        state.remove([JOURNAL])  # Its job has to run again.
        raise
    names, kept = work.names(), set(journal["kept"])
    # Probes first: a stray task that finds its probe gone deletes what it wrote.
    work.remove([name for name in names if name.startswith("probe-")])
    for name in filter(_is_folder_name, names):
        work.child(name).remove_all()
    work.remove([name for name in work.names() if name not in kept and not _is_folder_name(name)])
    for name in _work_names(root):
        if name != journal["work"]:
            state.child(name).remove_all()
    state.remove([JOURNAL])
    return journal["work"]


def _is_folder_name(name: str) -> bool:
    return name.endswith(".folder")


def _put_in_place(
    root: Store, work: Store, labels: list[str], files: list[str], access: Access | None
) -> None:
    final = root.child("labels")
    present = final.names()
    # On a disk the folder moves whole, so that a reader of it alone never sees only some of the files.
    whole = root.is_local and all(map(LABELS_NAME.fullmatch, present)) and not os.path.islink(final.url)

    def copy_labels(folder: Store) -> None:
        folder.create()
        work.each(lambda part: folder.copy_in(work, part[1], labels_name(part[0])), list(enumerate(labels)))

    new = work.child(unique_name("labels", ".folder"))
    if whole:
        copy_labels(new)
        grant(new.url, access)
    root.remove([SUMMARY])
    root.remove(RESULT_FILES)
    if whole:
        with suppress(FileNotFoundError):
            os.rename(final.url, work.path(unique_name("labels", ".folder")))
        os.rename(new.url, final.url)
    else:
        final.remove(list(filter(LABELS_NAME.fullmatch, present)))
        copy_labels(final)
    for name in files:
        if name != SUMMARY:
            root.copy_in(work, name, name)
    if root.is_local:
        root.guard()
        os.replace(work.path(SUMMARY), root.path(SUMMARY))
    else:
        root.write_bytes(SUMMARY, work.read_bytes(SUMMARY))
        work.remove([SUMMARY])


def _refuse_occupied(root: Store, overwrite: bool) -> None:
    if root.holds(""):
        raise InputError(f"the output {root.url} is a file. Name a folder.")
    names = root.names()
    state = root.child("state").names() if "state" in names else []
    if MARKER in state:
        if SUMMARY in names and JOURNAL not in state and not overwrite:
            raise InputError(f"{root.url} holds a finished run. Pass --overwrite to replace it.")
        return
    begun = "state" in names and not root.holds("state") and set(state) <= {*LOCK_NAMES, f".{MARKER}.draft"}
    if begun:  # By a job that died at once.
        names.remove("state")
    if clash := [name for name in names if name in OWN_NAMES]:
        raise InputError(
            f'{root.url} holds "{clash[0]}", which peakscale did not write. Name another folder.'
        )
    if names and not overwrite:
        raise InputError(
            f"{root.url} is not empty, and is not a peakscale run. "
            "Name another folder, or pass --overwrite to write beside its files."
        )


def _finished_work(root: Store) -> str | None:
    with suppress(FileNotFoundError, DamagedFileError):
        return _read_record(root, SUMMARY)["state"]
    return None


def _locked(root: Store) -> AbstractContextManager[Callable[[], None]]:
    root.child("state").create()
    return exclusive(root.child("state"))


@contextmanager
def amending(root: Store, summary: dict[str, Any]) -> Iterator[Callable[[str, bytes], None]]:
    """Hold a finished run against other writers. Gives a function that replaces one of its files whole."""
    with _naming_disk_faults(root), _locked(root) as check:
        root = dataclasses.replace(root, guard=check)
        _follow_journal(root)
        _refuse_replaced(root, summary["checksum"])
        work = root.child(f"state/{summary['state']}")

        def replace_file(name: str, content: bytes) -> None:
            if not root.is_local:
                return root.write_bytes(name, content)
            work.write_bytes(name, content)
            like = name if root.holds(name) else "clusters.parquet"
            grant(work.path(name), access_to([root.path(like)]))
            os.replace(work.path(name), root.path(name))

        yield replace_file


@contextmanager
def claim(root: Store, key: str, overwrite: bool) -> Iterator[Draft]:
    """Take `root` for the job whose input and settings hash to `key`, with any work that job left.

    The draft is already `published` if that job was stopped as it put its result in place.
    """
    _refuse_occupied(root, overwrite)
    existed = not root.is_local or os.path.exists(root.url)
    with _naming_disk_faults(root), _locked(root) as check:
        root, started = dataclasses.replace(root, guard=check), time.monotonic()
        state, own = root.child("state"), [f"{key[:16]}-a", f"{key[:16]}-b"]
        published = None
        with suppress(DamagedFileError):
            published = _follow_journal(root)
        if published in own:
            yield Draft(root, str(published), resumed=True, published=True)
            return
        _refuse_occupied(root, overwrite)  # Another job may have finished in the meantime.
        finished = _finished_work(root)
        earlier = state.names()
        if MARKER not in earlier:
            state.write_bytes(MARKER, b'{"written_by": "peakscale"}\n')
        free = [name for name in own if name != finished]
        name = next((name for name in free if name in earlier), free[0])
        draft = Draft(root, name, resumed=name in earlier)
        draft.create()
        try:
            yield draft
        except InputError:
            # Work that took long stays: the input may be out of reach only for now.
            if not draft.resumed and time.monotonic() - started < CHEAP_SECONDS:
                _abandon(draft, existed)
            raise


def _abandon(draft: Draft, existed: bool) -> None:
    root, state = draft.root, draft.root.child("state")
    draft.work.remove_all()
    if set(state.names()) <= {MARKER, *LOCK_NAMES} and not set(root.names()) & set(OWN_NAMES[:-1]):
        state.remove_all()
        if not existed:
            with suppress(OSError):
                os.rmdir(root.url)
