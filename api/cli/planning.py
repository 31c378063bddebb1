"""`peakscale plan`."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from peakscale.algorithms.errors import InputError
from peakscale.jobs import Names, as_list, open_input, split_off
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.options import Settings
from peakscale.pipeline.plan import granted, plan_job, refuse_memory, size_text
from peakscale.pipeline.runtime.resources import Resources
from peakscale.pipeline.stages.scan import block_rows, refuse_shape


def plan_files(
    inputs: list[str],
    features: Names = None,
    id: str | None = None,
    keep: Names = None,
    weight: str | None = None,
    text: str | None = None,
    method: str = "auto",
    **given: Any,
) -> dict[str, Any]:
    resources, settings, chosen = (
        split_off(given, Resources),
        split_off(given, Settings),
        method_named(method),
    )
    options = chosen.checked_options(given)
    keep = as_list(keep) + as_list(weight) + as_list(text)
    source = open_input(inputs, features, id, keep, None, metric=settings.metric)
    refuse_shape(source, settings)
    if source.n_rows is None:  # Text files do not say how long they are.
        batches = (
            batch for piece in source.pieces for batch in piece.features(block_rows(source.n_features))
        )
        source = replace(source, n_rows=sum(map(len, batches)))
    plan = plan_job(source, settings, chosen, options)
    assert plan is not None
    threads, memory = granted(plan, resources)
    refusal = None
    try:
        refuse_memory(plan, threads, memory)
    except InputError as error:
        refusal = str(error)
    workers = {"threads": threads, "worker_bytes": plan.worker_bytes(threads), "memory_limit": memory}
    return asdict(plan) | workers | {"refusal": refusal}


def describe_plan(plan: dict[str, Any]) -> str:
    lines = {
        "input": f"{plan['n_rows']:,} rows x {plan['n_features']:,} features",
        "shards": f"{plan['n_shards']:,} of about {plan['shard_rows']:,} rows",
        "engine": plan["engine"] or "none needed",
        "memory": f"{size_text(plan['worker_bytes'])} per worker at --threads {plan['threads']}",
        "disk": f"{size_text(plan['disk_bytes'])} at the peak, besides id and kept columns",
        "verdict": plan["refusal"] or f"it fits in {size_text(plan['memory_limit'])} per worker.",
    }
    return "\n".join(f"{name:<9}{text}" for name, text in lines.items())
