"""One view of every kind of table: arrays, lists, sparse matrices, and pandas, polars and Arrow frames."""

import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from keyaki.table.columns import Coded, Column, Numbers, Times, from_array, refuse_complex

_FEW_LEVELS = 256
_lists: dict[int, list[Any]] = {}  # by the identity of a living pandas index


class Table(NamedTuple):
    n_rows: int
    n_columns: int
    names: list[str] | None
    read: Callable[[int], Column]  # converts a column only when asked, so unused ones may hold anything
    matrix: Any = None  # the table itself, if it is one dense or sparse matrix of numbers

    def describe(self, position: int) -> str:
        """How a message refers to a column."""
        return f"Column {self.names[position] if self.names else position!r}"

    def column(self, position: int) -> Column:
        try:
            return self.read(position)
        except TypeError as error:
            raise TypeError(
                f"{self.describe(position)} cannot be read ({error}): "
                "each cell of the X argument must be a string, a number or a date."
            ) from None


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__") and hasattr(type(X), "to_delayed")


def as_table(X: Any) -> Table:
    if is_dask(X):
        raise ValueError("This needs all the rows on one machine. If they fit there, give it X.compute().")
    if isinstance(X, Table):
        return X
    if sparse.issparse(X):
        return _sparse_table(X)
    if _is_pandas(X, "DataFrame"):
        # pandas' public accessors build a Series, which takes longer than predicting a few hundred rows.
        array_at = getattr(X, "_get_column_array", lambda j: X.iloc[:, j].array)
        names = [str(name) for name in _listed(X.columns)]
        return Table(len(X), len(names), names, lambda j: _pandas_column(array_at(j)))
    frame = None if isinstance(X, np.ndarray | list) else nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        names = frame.columns
        return Table(len(frame), len(names), names, lambda j: _narwhals_column(frame.get_column(names[j])))
    return _array_table(as_array(X))


def as_array(values: Any) -> np.ndarray:
    """`np.asarray` that leaves a list's numbers as numbers beside its text, and masked values missing."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind == "f" else None, values.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError("The rows are not all of one length. Fill the gaps with None.") from None
    return np.array(values, object) if array.dtype.kind in "US" and isinstance(values, list | tuple) else array


def _check_two_dimensions(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but has shape {X.shape}. Reshape your data: "
            "X.reshape(-1, 1) makes one column and X.reshape(1, -1) one row."
        )


def _array_table(X: np.ndarray) -> Table:
    _check_two_dimensions(X)
    matrix = X if X.dtype.kind in "fiub" else None
    return Table(X.shape[0], X.shape[1], None, lambda j: from_array(X[:, j]), matrix)


def _sparse_table(X: Any) -> Table:
    _check_two_dimensions(X)
    refuse_complex(X.dtype)
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return Table(X.shape[0], X.shape[1], None, lambda j: Numbers(X[:, [j]].toarray().ravel()), X)


def _is_pandas(value: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _pandas_column(array: Any) -> Column:
    """Read directly, because pandas alone has columns of mixed objects and categories that are not text."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(np.asarray(array))
    if _is_pandas(array, "Categorical"):
        codes, levels = array.codes, dtype.categories
        # A few rows of a long table keep all its levels, which are slow to read.
        if len(levels) > max(len(codes), _FEW_LEVELS):
            in_use = np.unique(codes[codes >= 0])
            codes, levels = np.where(codes < 0, -1, in_use.searchsorted(codes)), levels.take(in_use)
        return Coded(codes, _listed(levels), declared=True)
    if dtype.kind == "f":
        return Numbers(array.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind in "iub":
        return Numbers(
            array.to_numpy(np.uint64 if dtype.kind == "u" else np.int64, na_value=0), np.asarray(array.isna())
        )
    if _is_pandas(dtype, "DatetimeTZDtype"):
        return Times(array.tz_convert(None).to_numpy(), zoned=True)
    codes, levels = sys.modules["pandas"].factorize(array)
    return Coded(codes, np.asarray(levels, object).tolist())


def _listed(index: Any) -> list[Any]:
    """A pandas index cannot change, and frames cut from one table share theirs, so it is read only once."""
    if (listed := _lists.get(id(index))) is None:
        listed = _lists[id(index)] = np.asarray(index, object).tolist()  # quicker than pandas' own `tolist` on text
        weakref.finalize(index, _lists.pop, id(index), None)
    return listed


def _narwhals_column(series: Any) -> Column:
    series, dtype = series.alias("values"), series.dtype  # polars takes a name such as ^x$ for a pattern
    if dtype.is_float() or dtype in (nw.Date, nw.Duration):
        return from_array(series.to_numpy())
    if dtype.is_integer() or dtype == nw.Boolean:
        if series.null_count():
            return Numbers(
                series.fill_null(False if dtype == nw.Boolean else 0).to_numpy(), series.is_null().to_numpy()
            )
        return Numbers(series.to_numpy())
    if dtype == nw.Datetime:
        zoned = dtype.time_zone is not None
        naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if zoned else series
        return Times(naive.to_numpy(), zoned)
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        levels = text.drop_nulls().unique().to_list()
        if levels:
            codes = text.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int32)
            return Coded(codes.fill_null(-1).to_numpy(), levels, declared=dtype != nw.String)
    return from_array(np.fromiter(series.to_list(), object, len(series)))
