"""How far to trust a result."""

from __future__ import annotations

from typing import Any, NamedTuple

from peakscale.report.closing import counted
from peakscale.report.plain_text import clipped

LOW_RECALL = 0.9
HIGH_NOISE = 0.25
HIGH_SHARE = 0.9
WARNING_CHARACTERS = 1000


class Check(NamedTuple):
    name: str
    value: str
    text: str
    warns: bool


def headline(summary: dict[str, Any]) -> str:
    return f"{counted(summary['n_clusters'], 'cluster')} in {counted(summary['n_rows'], 'row')}"


def warnings_in(summary: dict[str, Any]) -> list[str]:
    """Runs of format 1 kept none."""
    return [clipped(warning, WARNING_CHARACTERS) for warning in summary.get("warnings", [])]


def checks_of(summary: dict[str, Any], sizes: list[float]) -> list[Check]:
    """`sizes` are those of all the clusters of one level; they are weights if the rows had any."""
    noise = summary["n_noise"] / (summary["n_rows"] - summary["n_invalid_rows"])
    largest = max(summary["largest_sizes"]) / sum(sizes)
    measure = "weight" if summary["input"].get("weight") else "rows"
    outlying = f"{counted(summary['n_noise'], 'row')} flagged as outlying."
    checks = [
        Check("Noise", f"{noise:.1%}", outlying, noise > HIGH_NOISE),
        Check("Largest cluster", f"{largest:.1%}", f"of the {measure}.", largest > HIGH_SHARE),
    ]
    if (recall := summary["recall"]) is not None:
        text = "of the true neighbours were found."
        checks.append(Check("Neighbour recall", f"{recall:.1%}", text, recall < LOW_RECALL))
    if top := summary["dominant_feature"]:
        text = f'of the distances come from "{clipped(top["name"], 48)}". Consider scaling the features.'
        checks.append(Check("One column dominates", f"{top['share']:.0%}", text, True))
    if skipped := summary["n_invalid_rows"]:
        checks.append(Check("Skipped rows", f"{skipped:,}", "They are invalid, and have no cluster.", True))
    return checks
