"""The scaled matrix: what linear models, neighbours and support vector machines see of a table.

Its columns are called terms. In order, they are

    numbers   each number, time and level statistic, with its training mean where it is missing
    flags     1 where a number is missing, for those that were ever missing in training
    levels    1 for the row's level of each category, and for its month, weekday and hour

Only numbers are centred and scaled: scaling a rare level would make it outweigh every other term.

    terms, matrix = learn_terms(schema, features, target, standardize=True)
    later = terms.matrix(terms.encoder.encode(X, owner))
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from keyaki._native.compile import kernel
from keyaki._shards import combined
from keyaki.store.checks import are_rising, array_part, require
from keyaki.store.container import Parts
from keyaki.table.derived import CalendarPart, Derived, LevelStatistic, learn_derived
from keyaki.table.encoder import Encoder
from keyaki.table.features import DenseFeatures, Features, as_floats, read_value
from keyaki.table.matrix_moments import LARGEST, measure, refuse_extremes
from keyaki.table.schema import CategoryType, Schema, TimeType
from keyaki.table.target import Target

_DAY = 86400


class _Cycle(NamedTuple):
    seconds: int
    labels: list[str]


_CYCLES = {
    "month": _Cycle(365 * _DAY, ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]),
    "weekday": _Cycle(7 * _DAY, ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]),
    "hour": _Cycle(_DAY, [str(hour) for hour in range(24)]),
}
_FEWEST_CYCLES = 1.5  # with fewer, a season cannot be told from a trend
_FEWEST_ROWS_PER_LEVEL = 5  # of a calendar part, on average
_MOST_CELLS_PER_ENTRY = 4  # an emptier matrix is kept sparse


class Matrix(NamedTuple):
    """Stands for `(values - centre) / scale`, which is left undone so that a large table need not be copied."""

    values: Any  # (n_rows, n_terms) finite floats of either size, C-ordered or CSR; may be the user's own
    centre: np.ndarray  # (n_terms,) float64
    scale: np.ndarray  # (n_terms,) float64

    def dense(self, rows: Any = slice(None), dtype: DTypeLike = np.float64) -> np.ndarray:
        """A new C-ordered array of these rows, centred and scaled in float64 and then rounded to `dtype`."""
        values = self.values[rows]
        scaled = (values if isinstance(values, np.ndarray) else values.toarray()) - self.centre
        scaled /= self.scale
        return scaled.astype(dtype, copy=False)

    def scaled(self) -> Any:
        """A new float64 matrix, centred and scaled: CSR if `values` is, unless centring would fill its zeros.

        That happens only when a sparse table meets terms that were learned from a dense one.
        """
        values = self.values
        if isinstance(values, np.ndarray):
            return self.dense()
        n_entries = np.bincount(values.indices, minlength=values.shape[1])
        if (n_entries[self.centre != 0] < values.shape[0]).any():
            return self.dense()
        data = (values.data - self.centre[values.indices]) / self.scale[values.indices]
        return sparse.csr_array((data, values.indices.copy(), values.indptr.copy()), values.shape)


@dataclass(frozen=True)
class Terms:
    """How features become the matrix. The field names are part of the file format."""

    encoder: Encoder
    numbers: np.ndarray  # int64, rising: the features that are terms as they stand
    flagged: np.ndarray  # int64, rising: places in `numbers` that have a flag
    categories: np.ndarray  # int64: the features that have a term for each level
    n_levels: np.ndarray  # int64: their numbers of terms; one past the last level is for missing and unseen values
    mean: np.ndarray  # (n_terms,) float64, over the training rows with their weights
    deviation: np.ndarray  # (n_terms,) float64: the standard deviation, of the values that were present
    centre: np.ndarray  # (n_terms,) float64; 0 throughout after training on a sparse matrix
    scale: np.ndarray  # (n_terms,) float64

    @property
    def n_terms(self) -> int:
        return len(self.mean)

    @cached_property
    def level_starts(self) -> np.ndarray:
        """The first term of each of `categories`, and then `n_terms`."""
        return len(self.numbers) + len(self.flagged) + np.append(0, np.cumsum(self.n_levels))

    @property
    def features(self) -> np.ndarray:
        """The feature that each term comes from."""
        return np.concatenate([self.numbers, self.numbers[self.flagged], np.repeat(self.categories, self.n_levels)])

    @property
    def sources(self) -> np.ndarray:
        """The user's column that each term comes from."""
        return self.encoder.sources[self.features]

    @cached_property
    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """Origin and unit of each term: the user's value is `(value + origin) / unit`. Times count days from 1970."""
        origin, unit = np.zeros(self.n_terms), np.ones(self.n_terms)
        for feature, kind in self.encoder.schema.types.items():
            if not isinstance(kind, CategoryType):
                term = np.searchsorted(self.numbers, feature)
                origin[term], unit[term] = kind.origin, _DAY if isinstance(kind, TimeType) else 1
        return origin, unit

    def names(self) -> list[str]:
        """Each term's name, such as "age", "age is missing", "city = 京都" and "sold: weekday = Sat"."""
        types = self.encoder.schema.types
        names = [self._name(j) + " (days)" * isinstance(types.get(j), TimeType) for j in self.numbers.tolist()]
        names += [f"{self._name(j)} is missing" for j in self.numbers[self.flagged].tolist()]
        for j, n_levels in zip(self.categories.tolist(), self.n_levels.tolist(), strict=True):
            name = self._name(j)
            names += [*(f"{name} = {level}" for level in _levels(self.encoder, j)), f"{name} is missing"][:n_levels]
        return names

    def _name(self, feature: int) -> str:
        schema = self.encoder.schema
        if feature < schema.n_columns:
            return schema.names[feature] if schema.names else f"x{feature}"
        column = self.encoder.derived[feature - schema.n_columns]
        return f"{self._name(column.sources[0])}: {column.part if isinstance(column, CalendarPart) else 'statistic'}"

    def matrix(self, features: Features) -> Matrix:
        """The matrix of any table's features. An infinity is refused."""
        numbers = number_block(features, self.numbers)
        stored = numbers if isinstance(numbers, np.ndarray) else numbers.data
        is_clean = not stored.size or (float(stored.min()) >= -LARGEST and float(stored.max()) <= LARGEST)
        if not is_clean:
            self._refuse_extremes(numbers)
        return self._assemble(features, numbers, is_clean)

    def _refuse_extremes(self, numbers: Any) -> None:
        rows, places = (abs(numbers) > np.float64(LARGEST)).nonzero()
        if len(rows):
            name = _describe(self.encoder, self.numbers[places[0]])
            refuse_extremes(np.array([np.inf]), rows, name)

    def _assemble(self, features: Features, numbers: Any, is_clean: bool) -> Matrix:
        if is_clean and self.n_terms == len(self.numbers):
            values = numbers
        elif isinstance(numbers, np.ndarray):
            values = self._assemble_dense(features, numbers)
        else:
            values = self._assemble_sparse(numbers)
        return Matrix(values, self.centre, self.scale)

    def _assemble_dense(self, features: DenseFeatures, numbers: np.ndarray) -> Any:
        n_rows, n_numbers = numbers.shape
        first_level = self.level_starts[0]
        n_entries = first_level + len(self.categories)
        stays_dense = self.n_terms <= _MOST_CELLS_PER_ENTRY * n_entries
        values = np.zeros((n_rows, self.n_terms if stays_dense else n_entries))
        gaps = np.isnan(numbers)
        values[:, :n_numbers] = numbers
        np.copyto(values[:, :n_numbers], self.mean[:n_numbers], where=gaps)
        values[:, n_numbers:first_level] = gaps[:, self.flagged]
        # A row has one entry for each category. If its level has no term, that is a 0 at the last level.
        terms = np.empty((len(self.categories), n_rows), np.int32)
        has_term = np.empty(terms.shape, bool)
        for i, (feature, n_levels) in enumerate(zip(self.categories, self.n_levels, strict=True)):
            level = np.fmin(features.columns[feature], len(_levels(self.encoder, feature))).astype(np.int32)
            has_term[i], terms[i] = level < n_levels, self.level_starts[i] + np.minimum(level, n_levels - 1)
        if stays_dense:
            values[np.arange(n_rows), terms] = has_term
            return values
        columns = np.empty(values.shape, np.int32 if values.size < 2**31 else np.int64)
        columns[:, :first_level], columns[:, first_level:] = np.arange(first_level), terms.T
        values[:, first_level:] = has_term.T
        starts = np.arange(n_rows + 1, dtype=columns.dtype) * int(n_entries)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (n_rows, self.n_terms))

    def _assemble_sparse(self, numbers: Any) -> Any:
        gaps = np.isnan(numbers.data)
        filled = np.where(gaps, self.mean[numbers.indices], numbers.data)
        values, flags = (
            sparse.csr_array((data, numbers.indices, numbers.indptr), numbers.shape) for data in (filled, gaps * 1.0)
        )
        flags = flags[:, self.flagged]
        flags.eliminate_zeros()
        return sparse.hstack([values, flags], format="csr")

    def to_parts(self) -> Parts:
        """All but the encoder, which every estimator stores anyway."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def from_parts(cls, parts: Parts, encoder: Encoder) -> Self:
        numbers, flagged, categories = (
            array_part(parts[name], np.int64, None) for name in ("numbers", "flagged", "categories")
        )
        n_levels = array_part(parts["n_levels"], np.int64, len(categories))
        for places, bound in (numbers, encoder.n_features), (flagged, len(numbers)), (categories, encoder.n_features):
            require(are_rising(places, bound))
        require(len(numbers) + len(encoder.n_levels) >= encoder.schema.n_columns)
        is_category = np.isin(np.arange(encoder.schema.n_columns), list(encoder.n_levels))
        require(np.array_equal(numbers[numbers < len(is_category)], np.flatnonzero(~is_category)))
        for feature, count in zip(categories.tolist(), n_levels.tolist(), strict=True):
            require(count > 0 and count - len(_levels(encoder, feature)) in (0, 1))
        n_terms = len(numbers) + len(flagged) + int(n_levels.sum())
        moments = [array_part(parts[name], np.float64, n_terms) for name in ("mean", "deviation", "centre", "scale")]
        require(n_terms and np.isfinite(moments).all() and (moments[-1] > 0).all())
        return cls(encoder, numbers, flagged, categories, n_levels, *moments)


def _levels(encoder: Encoder, feature: int) -> list[Any]:
    n_columns = encoder.schema.n_columns
    kind: Any = encoder.schema.types[feature] if feature < n_columns else encoder.derived[feature - n_columns]
    return kind.levels if feature < n_columns else _CYCLES[kind.part].labels


def _describe(encoder: Encoder, feature: int) -> str:
    column, names = int(encoder.sources[feature]), encoder.schema.names
    return f"Column {names[column] if names else column!r}"


@kernel
def _copy_columns(locations: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(out), 64):  # few enough rows to stay in the cache from column to column
        for column in range(len(locations)):
            location = locations[column]
            for row in range(start, min(start + 64, len(out))):
                out[row, column] = read_value(location, row)


def number_block(features: Features, numbers: np.ndarray) -> Any:
    """These features as a C-ordered or CSR matrix of floats, unchecked: the user's own, if it is one."""
    if not isinstance(features, DenseFeatures):
        data = np.ascontiguousarray(as_floats(features.data))
        return sparse.csr_array((data, features.indices, features.indptr), features.shape)
    columns = features.columns
    if isinstance(columns, np.ndarray) and columns.T.flags.c_contiguous and columns.flags.aligned:
        return columns.T
    locations = features.locations[numbers]
    out = np.empty((features.shape[0], len(numbers)), np.float32 if (locations["size"] == 4).all() else np.float64)
    _copy_columns(locations, out)
    return out


def learn_terms(
    schema: Schema,
    features: Features,
    target: Target,
    standardize: bool,
    *,
    most_levels: int | None = None,
    n_jobs: int | None = None,
) -> tuple[Terms, Matrix]:
    """The terms of a training table, and its matrix. Rows of weight zero have no say, but are in the matrix.

    A category of more than `most_levels` levels gives way to its out-of-fold target statistics, so that
    the matrix stays narrow. Times are scaled even without `standardize`, as they have no natural unit.
    """
    weight = target.weight
    encoder, features = _derive(schema, features, target, most_levels)
    derived = dict(enumerate(encoder.derived, schema.n_columns))
    statistics = [j for j, column in derived.items() if isinstance(column, LevelStatistic)]
    categories = sorted(j for j, n_levels in encoder.n_levels.items() if most_levels is None or n_levels <= most_levels)
    categories += [j for j, column in derived.items() if isinstance(column, CalendarPart)]
    is_number = np.zeros(encoder.n_features, bool)
    is_number[: schema.n_columns] = True
    for j in *encoder.n_levels, *statistics:
        is_number[j] = j >= schema.n_columns
    numbers = is_number.nonzero()[0].astype(np.int64)

    block = number_block(features, numbers)
    moments = measure(block, weight, lambda place: _describe(encoder, numbers[place]), n_jobs)
    flagged = moments.has_gaps.nonzero()[0].astype(np.int64)
    shares = [_gap_shares(block, flagged, weight), *(_level_shares(encoder, features, j, weight) for j in categories)]
    mean = np.concatenate([moments.mean, *shares])
    deviation = np.concatenate([moments.deviation, *(np.sqrt(np.maximum(p * (1 - p), 0.0)) for p in shares if len(p))])

    is_scaled = np.zeros(len(mean), bool)
    is_scaled[: len(numbers)] = standardize
    if times := [j for j, kind in schema.types.items() if isinstance(kind, TimeType)]:
        is_scaled[np.searchsorted(numbers, times)] = True
    centre = np.where(is_scaled & isinstance(block, np.ndarray), mean, 0.0)
    scale = np.where(is_scaled & (deviation > 0), deviation, 1.0)
    if statistics:  # measured against the target, a statistic that is mere noise stays small
        spread = 0.5 if target.n_classes else measure(target.values[:, None].copy(), weight, str).deviation[0]
        scale[len(numbers) - len(statistics) : len(numbers)] = spread or 1.0
    n_levels = np.array([len(each) for each in shares[1:]], np.int64)
    terms = Terms(encoder, numbers, flagged, np.array(categories, np.int64), n_levels, mean, deviation, centre, scale)
    return terms, terms._assemble(features, block, moments.is_clean)


def _derive(schema: Schema, features: Features, target: Target, most_levels: int | None) -> tuple[Encoder, Features]:
    """Add the statistics, and those calendar parts that the training rows can tell something about."""
    derived, extended = learn_derived(schema, features, target, 2**63 if most_levels is None else most_levels, 0)
    if not derived:
        return Encoder(schema, []), features
    counted = slice(None) if target.weight is None else target.weight > 0
    kept: list[tuple[Derived, np.ndarray]] = [
        (column, values)
        for column, values in zip(derived, extended.columns[schema.n_columns :], strict=True)
        if not isinstance(column, CalendarPart)
        or _recurs(column.part, values[counted], features.columns[column.source][counted])
    ]
    columns = [*features.columns, *(values for _, values in kept)]
    return Encoder(schema, [column for column, _ in kept]), DenseFeatures(columns, features.shape[0])


def _recurs(part: str, values: np.ndarray, seconds: np.ndarray) -> bool:
    known = ~np.isnan(seconds)
    if part not in _CYCLES or combined(known.sum()) < _FEWEST_ROWS_PER_LEVEL * len(_CYCLES[part].labels):
        return False
    return _span(seconds[known]) >= _FEWEST_CYCLES * _CYCLES[part].seconds and _span(values[known] // 1) > 0


def _span(values: np.ndarray) -> float:
    return combined(np.array([values.max(initial=-np.inf), -values.min(initial=np.inf)]), np.maximum).sum()


def _gap_shares(block: Any, flagged: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    if not len(flagged):
        return np.empty(0)
    gaps = block[:, flagged]
    if isinstance(gaps, np.ndarray):
        gaps = np.isnan(gaps)
    else:
        gaps.data = np.isnan(gaps.data)
    weight = np.ones(block.shape[0]) if weight is None else weight
    return combined(weight @ gaps) / combined(weight.sum())


def _level_shares(encoder: Encoder, features: Features, feature: int, weight: np.ndarray | None) -> np.ndarray:
    """With a last share for missing values, if there were any. A missing time already has its flag."""
    n_levels = len(_levels(encoder, feature))
    amounts = combined(np.bincount(np.fmin(features.columns[feature], n_levels).astype(np.intp), weight, n_levels + 1))
    has_missing = amounts[-1] > 0 and feature < encoder.schema.n_columns
    return amounts[: n_levels + has_missing] / amounts.sum()
