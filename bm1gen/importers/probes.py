"""The rows on which an imported classifier is verified: a sample of the user's, and synthetic probes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing  # documented, in spite of its name

from bm1gen.errors import InputError
from bm1gen.model.model import Model
from bm1gen.model.readings import extract_input_columns
from bm1gen.model.scales import Bins, Categories
from bm1gen.model.sensors import Sensor

type Rows = Any  # an array, a frame, a sparse matrix, or a one-dimensional array of texts

MAX_ENTRIES = 1 << 20  # in the sample of the user's rows, and in each half of the probes
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 256, 1 << 15
MAX_PROBE_ROWS, MAX_PROBED_SENSORS = 2048, 64
BASE_ROW_COUNT = 128
PROBE_REPEATS = 4  # base rows for each probe value, since a saturated posterior hides a change
MAX_WORD_REPEATS = 8


def copy_rows(rows: Rows, indices: np.ndarray) -> Rows:
    """Return a copy of the rows at `indices`, which a step with `copy=False` may overwrite."""
    return _safe_indexing(rows, indices)


def sample_user_rows(model: Model, X: Rows) -> Rows | None:
    """Return a bounded sample of `X`, with incomplete rows last; None if the estimator cannot take `X`."""
    rows = None if X is None else _convert_rows(model, X)
    if rows is None or not rows.shape[0]:
        return None
    row_limit = np.clip(MAX_ENTRIES // max(len(model.inputs), model.hypothesis_count), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
    rows = copy_rows(rows, np.random.default_rng(0).permutation(rows.shape[0])[:row_limit])
    if sparse.issparse(rows) or rows.ndim == 1:
        return rows
    return copy_rows(rows, np.asarray(pd.isna(rows)).any(axis=1).argsort(kind="stable"))


def make_probes(model: Model, valid_rows: Rows | None) -> Rows:
    """Return probes in the dtype of `valid_rows`, which the estimator accepts, or else from the model's draws."""
    rng = np.random.default_rng(0)
    if model.text is not None:
        return _make_text_probes(model.inputs, rng)
    row_limit = min(MAX_ENTRIES // len(model.inputs), MAX_PROBE_ROWS)
    base_count = min(BASE_ROW_COUNT, row_limit)
    if valid_rows is None:
        values = model.sample(base_count, seed=0)[0]
        values[pd.isna(values)] = 0  # the inputs that no sensor reads
    else:
        values = _to_array(copy_rows(valid_rows, rng.integers(valid_rows.shape[0], size=base_count)))
    dtypes = _get_probe_dtypes(valid_rows, len(model.inputs))
    cells = _list_probe_cells(model, values, dtypes, rng) * PROBE_REPEATS
    # Sorted by kind and column, so that the probes that the estimator rejects are adjacent.
    cells = sorted((cells[index] for index in rng.permutation(len(cells))[:row_limit]), key=lambda cell: cell[:2])
    base = rng.permuted(values, axis=0)  # mixes the classes, so that fewer posteriors are saturated
    probes = base[rng.integers(base_count, size=len(cells))]
    for probe, (_, column, value) in zip(probes, cells, strict=True):
        probe[column] = value
    probes = np.vstack([base, probes])
    if probes.dtype != object:
        return probes.astype(dtypes[0])
    frame = pd.DataFrame(probes, columns=list(model.inputs)).infer_objects()
    return frame.astype({name: dtype for name, dtype in zip(model.inputs, dtypes, strict=True) if dtype == np.float32})


def _convert_rows(model: Model, X: Rows) -> Rows | None:
    if model.text is not None:
        if isinstance(X, Mapping | pd.DataFrame):
            X = X[model.text.column if model.text.column in X else next(iter(X))]
        texts = np.asarray(X, dtype=object).ravel()
        return texts if all(isinstance(text, str) for text in texts) else None  # else they are already vectorized
    if sparse.issparse(X):
        return X.tocsr() if X.shape[1] == len(model.inputs) else None
    if type(X) is np.ndarray and X.shape[1:] == (len(model.inputs),) and X.dtype.kind in "biuf":
        return X
    if isinstance(X, pd.DataFrame) and tuple(X.columns) == model.inputs:
        return X
    try:
        columns = extract_input_columns(X, model.inputs, model.inputs)
    except InputError:  # X lacks inputs that no sensor reads
        return None
    return pd.DataFrame(dict(zip(model.inputs, columns, strict=True))).infer_objects()


def _to_array(rows: Rows) -> np.ndarray:
    if isinstance(rows, pd.DataFrame):
        return rows.astype(object).to_numpy(na_value=np.nan)
    return np.array(rows.toarray() if sparse.issparse(rows) else rows, dtype=np.float64)


def _get_probe_dtypes(rows: Rows | None, column_count: int) -> list[type]:
    """Return float32 for the columns that scikit-learn would compute in float32, and float64 for the others."""
    dtypes = list(rows.dtypes) if isinstance(rows, pd.DataFrame) else [getattr(rows, "dtype", None)] * column_count
    if not any(dtype == np.float32 for dtype in dtypes):
        return [np.float64] * column_count
    return [np.float32 if isinstance(d, np.dtype) and np.can_cast(d, np.float32) else np.float64 for d in dtypes]


def _list_probe_cells(
    model: Model, values: np.ndarray, dtypes: list[type], rng: np.random.Generator
) -> list[tuple[str, int, object]]:
    """Return (kind, column, value) for each probe."""
    column_by_name = {name: column for column, name in enumerate(model.inputs)}
    curved_inputs = {preparation.name for preparation in model.preparations if preparation.x}
    cells: list[tuple[str, int, object]] = []
    for index in rng.permutation(len(model.sensors))[:MAX_PROBED_SENSORS]:
        sensor, name = model.sensors[index], model.sensor_inputs[index]
        column = column_by_name[name]
        cells.append(("missing", column, np.nan))
        if name in curved_inputs:  # its edges are not in raw units, and its table is coarse far from the data
            continue
        if isinstance(sensor.scale, Categories):
            cells += [("category", column, category) for category in sensor.scale.names]
            continue
        cells += [("edge", column, value) for value in _list_edge_values(sensor, dtypes[column])]
        readings = values[:, column].astype(np.float64)
        low, high = np.fmin.reduce(readings), np.fmax.reduce(readings)
        width = high - low or 1.0
        cells += [("high", column, high + width), ("low", column, low - width), ("zero", column, 0.0)]
    return cells


def _list_edge_values(sensor: Sensor, dtype: type) -> list[float]:
    """Return each bin edge and clip limit, and the floats on both sides of it."""
    cuts = sensor.scale.cuts if isinstance(sensor.scale, Bins) else ()
    edges = np.array([*cuts, *(sensor.clip or ())], dtype=dtype)
    return np.r_[np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)].tolist()


def _make_text_probes(words: tuple[str, ...], rng: np.random.Generator) -> np.ndarray:
    texts = ["", "Ünknown-wörd, 42!"]
    for _ in range(BASE_ROW_COUNT // 2):
        first, second = (words[index] for index in rng.integers(len(words), size=2))
        text = " ".join([first] * rng.integers(1, MAX_WORD_REPEATS + 1) + [second])
        texts += [text, text.upper().replace("E", "É", 1)]
    return np.array(texts, dtype=object)
