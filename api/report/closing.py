"""The few lines that say what a job found."""

from __future__ import annotations

from typing import Any

SHOWN_SIZES = 12
SHOWN_SHIFTS = 3
SHOWN_COLUMNS = 6


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _treated(columns: list[dict[str, Any]]) -> str | None:
    """The columns that weigh most, if any was changed."""
    if all(column["treatment"] in ("unchanged", "coordinate") for column in columns):
        return None
    shown = sorted(columns, key=lambda column: -column["share"])[:SHOWN_COLUMNS]
    listed = ", ".join(f"{column['name']} {column['share']:.0%} ({column['treatment']})" for column in shown)
    return listed + ", ..." * (len(columns) > SHOWN_COLUMNS)


def _changed(changes: dict[str, Any]) -> dict[str, str]:
    kinds = [kind for kind in ("kept", "new", "split", "merged") if changes[f"n_{kind}"]]
    kept = f"{changes['kept_share']:.1%} of the old rows keep their cluster"
    lines = {
        "added": f"{counted(changes['n_added_rows'], 'row')}; {kept}",
        "changes": ", ".join(f"{changes[f'n_{kind}']:,} {kind}" for kind in kinds),
    }
    for name, ids in (("new", changes["largest_new"]), ("grown", changes["most_grown"])):
        if ids:
            listed = ", ".join(map(str, ids[:SHOWN_SIZES])) + ", ..." * (len(ids) > SHOWN_SIZES)
            lines[name] = f"cluster{'s' * (len(ids) > 1)} {listed}"
    return lines


def closing_summary(summary: dict[str, Any], output: str | None = None) -> str:
    n_rows, noise = summary["n_rows"], summary["n_noise"]
    fitted = summary["kind"] == "fit"
    if fitted:
        count = summary["n_clusters"]
        sizes = ", ".join(f"{size:,}" for size in summary["largest_sizes"][:SHOWN_SIZES])
        headline = f"{counted(count, 'cluster')} in {counted(n_rows, 'row')} ({summary['method']})"
        lines = {"sizes": sizes + ", ..." * (count > SHOWN_SIZES)}
    else:
        headline, lines = f"Labelled {counted(n_rows, 'row')}", {}
    if changes := summary.get("changes"):
        lines |= _changed(changes)
    lines["noise"] = f"{counted(noise, 'row')} ({noise / n_rows:.1%})"
    if not fitted and (clusters := summary.get("clusters")):
        moved = sorted(clusters, key=lambda row: -abs(row["share"] - row["fit_share"]))[:SHOWN_SHIFTS]
        lines["shares"] = ", ".join(
            f"cluster {row['cluster']} {row['share']:.1%} (fit {row['fit_share']:.1%})" for row in moved
        )
    if summary["n_invalid_rows"]:
        lines["skipped"] = f"{summary['n_invalid_rows']:,} invalid rows, left with a null cluster"
    if fitted and (counts := summary["details"].get("other_counts")):
        lines["also"] = f"the data supports {', '.join(map(str, counts))} clusters: see `peakscale show`"
    if treated := _treated(summary.get("columns", [])):
        lines["columns"] = treated
    if fitted and (top := summary["dominant_feature"]):
        lines["note"] = (
            f'"{top["name"]}" makes up {top["share"]:.0%} of the distances: consider --scale standard'
        )
    if renamed := summary["input"]["renamed"]:
        lines["renamed"] = ", ".join(f'"{old}" is carried as "{new}"' for old, new in renamed.items())
    if summary["reused_tasks"]:
        lines["reused"] = ", ".join(
            f"{stage} ({tasks} tasks)" for stage, tasks in summary["reused_tasks"].items()
        )
    lines["time"] = f"{summary['total_seconds']:.1f} s"
    if output is not None:
        lines["output"] = output
    told = [*(("warning", text) for text in summary.get("warnings", [])), *lines.items()]
    return "\n".join([headline, *(f"  {name:<8}{text}" for name, text in told)])
