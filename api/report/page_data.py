"""Values as the JSON that the report's script reads."""

from __future__ import annotations

import base64
import json
from typing import Any

import numpy as np


def as_json(content: Any) -> str:
    """It is ASCII, and has no "<", so nothing in it can end the script element that holds it."""
    return json.dumps(content, default=_encoded, separators=(",", ":")).replace("<", "\\u003c")


def _encoded(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        kind = {"bool": "u1", "int32": "<i4"}.get(item.dtype.name, "<f8")
        return {"typed": kind, "bytes": base64.b64encode(item.astype(kind).tobytes()).decode()}
    return item.item() if isinstance(item, np.generic) else vars(item)
