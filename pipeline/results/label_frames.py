"""A labels file as a pandas DataFrame."""

from typing import Any

import pandas as pd

from peakscale.pipeline.results.labels import LabelsPiece
from peakscale.pipeline.stages.dataset import LABEL_COLUMNS


def read_frame(piece: LabelsPiece, nullable: bool, rows: bool = True) -> Any:
    """Users' columns stay Arrow-backed, since NumPy would turn a nullable integer into a float."""
    table = piece.read(rows)
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    never_null = {"row"} if nullable else set(LABEL_COLUMNS) - {"duplicate_of"}
    own = [name for name in table.column_names if name in never_null]
    return frame.astype({name: table[name].type.to_pandas_dtype() for name in own}).set_index("row")
