"""A hash of the code that computes. Two installs from a repository can differ and share a version number."""

from pathlib import Path

import xxhash

from peakscale.algorithms import errors


def _hash_sources() -> str:
    hasher = xxhash.xxh3_64()
    for folder in (Path(__file__).parents[1], Path(errors.__file__).parent):
        for path in sorted(folder.rglob("[!.]*.py"), key=lambda path: path.parts):
            hasher.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return hasher.hexdigest()[:10]


BUILD = _hash_sources()  # On import: a worker keeps running the code that it has loaded.
