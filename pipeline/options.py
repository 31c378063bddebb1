"""Settings, each declared once for the estimators, `fit` and the CLI. Importing this is cheap."""

from __future__ import annotations

import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from peakscale.algorithms.errors import InputError

MAX_CLUSTERS = 100_000
MAX_NEIGHBORS = 256
MAX_FEATURES = 65_536
DEFAULT_NEIGHBORS = 15


def option(
    default: Any,
    kind: type,
    help: str,
    *,
    flag: str | None = None,
    choices: tuple[str, ...] = (),
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    many: bool = False,
) -> Any:
    """A field of an `Options` class. `kind` is int, float, str or bool; with `many`, a sequence of them.

    `flag` is its name on the command line where that is not the field's; `kind=object` has no flag.
    """
    rules = {"choices": choices, "least": least, "above": above, "most": most, "many": many}
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, "flag": flag, **rules})


def clusters_option(help: str = "Find exactly this many clusters. By default the data decides.") -> Any:
    return option(None, int, help, flag="clusters", least=1, most=MAX_CLUSTERS)


def neighbors_option(default: int | None, help: str = "Neighbours per row.") -> Any:
    return option(default, int, help, flag="neighbors", least=1, most=MAX_NEIGHBORS)


def flag_of(field: dataclasses.Field[Any]) -> str:
    return "--" + (field.metadata["flag"] or field.name).replace("_", "-")


def suggest(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    rules, kind = field.metadata, field.metadata["kind"]

    def refuse(wanted: str) -> InputError:
        return InputError(f"{field.name} ({flag_of(field)}) must be {wanted}, not {value!r}.")

    if rules["choices"] and value not in rules["choices"]:
        raise refuse("one of " + ", ".join(rules["choices"]))
    if kind is bool and value not in (True, False):
        raise refuse("true or false")
    if kind in (int, float):
        wanted = numbers.Integral if kind is int else numbers.Real
        if isinstance(value, bool) or not isinstance(value, wanted) or not math.isfinite(value):
            raise refuse("a whole number" if kind is int else "a finite number")
        if rules["least"] is not None and value < rules["least"]:
            raise refuse(f"at least {rules['least']:,}")
        if rules["above"] is not None and value <= rules["above"]:
            raise refuse(f"above {rules['above']:,}")
        if rules["most"] is not None and rules["most"] < value:
            raise refuse(f"at most {rules['most']:,}")
    return kind(value)


def check_option(owner: Any, name: str) -> None:
    if (value := getattr(owner, name)) is not None:
        _checked(next(field for field in dataclasses.fields(owner) if field.name == name), value)


@dataclass(kw_only=True, repr=False, eq=False)
class Options:
    """Estimators inherit these classes' fields, so checks wait until `checked`, as scikit-learn asks."""

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """This class's options among `values`, validated and as plain Python values."""
        plain = {}
        for field in dataclasses.fields(cls):
            value = values.get(field.name, field.default)
            if value is None:
                plain[field.name] = field.default
            elif field.metadata["kind"] is object:
                plain[field.name] = value.tolist() if hasattr(value, "tolist") else value
            elif field.metadata["many"]:
                if isinstance(value, str) or not isinstance(value, Iterable):
                    raise InputError(f"{field.name} must be a sequence, not {value!r}.")
                plain[field.name] = [_checked(field, item) for item in value]
            else:
                plain[field.name] = _checked(field, value)
        options = cls(**plain)
        options.refuse_conflicts()
        return options

    def refuse_conflicts(self) -> None:
        """Raise `InputError` for values that cannot hold together."""


@dataclass(kw_only=True, repr=False, eq=False)
class Geometry(Options):
    """How rows are measured and split, whatever the method."""

    metric: str = option(
        "euclidean",
        str,
        "How distance is measured. Haversine takes latitude and longitude, in degrees.",
        choices=("euclidean", "cosine", "haversine"),
    )
    scale: str = option(
        "auto",
        str,
        "How each column is scaled first. Auto scales only columns that are in different units.",
        choices=("auto", "none", "standard", "minmax"),
    )
    invalid_rows: str = option(
        "error",
        str,
        "Whether a row with a null, NaN or infinite feature stops the job, gets no cluster, "
        "or is clustered on the features that it has.",
        choices=("error", "skip", "impute"),
    )
    shard_rows: int | None = option(None, int, "Rows per shard. The default suits a 1.5 GB worker.", least=1)
    engine: str = option(
        "auto", str, "How neighbours are searched.", choices=("auto", "kdtree", "cells", "nndescent")
    )


@dataclass(kw_only=True, repr=False, eq=False)
class Settings(Geometry):
    seed: int = option(0, int, "The same seed gives the same labels.", least=0, most=2**32 - 1)

    def refuse_conflicts(self) -> None:
        if self.scale not in ("auto", "none") and self.metric != "euclidean":
            raise InputError(
                f"scale={self.scale} would distort {self.metric} distances. Use one or the other."
            )
