"""The design matrix Z that solvers work with: the terms, centred and scaled on the fly, then a column of ones.

Coefficients are (n_outputs, n_terms + 1), with the intercept last, and scores are (n_outputs, n_rows).
Rows are divided by the size of the job alone, so sums are the same on any number of threads.
On a cluster, a design holds one shard's rows, but its sums and its costs are those of all the shards.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import for_each, thread_count
from keyaki._shards import combined, is_sharded
from keyaki.linear import products
from keyaki.linear.gram import PANEL, Sample, add_gram, mirror
from keyaki.linear.many_outputs import multiply_columns, multiply_columns_transposed, times_row_hessians, transpose
from keyaki.linear.rows import WIDTH, Rows, as_rows, take_columns, take_entries
from keyaki.table.matrix import Matrix
from keyaki.table.matrix_moments import read_only

MOST_GRAM_TERMS = 5000  # 200 MB for each square matrix

# Costs are rough counts of processor cycles. They only steer the choice of method.
CYCLES_PER_CALL = 50_000
_CYCLES_PER_RANGE = 600_000
_MOST_CYCLES_AT_ONCE = 10**9  # Ctrl-C waits for these
_MOST_RANGES = 32
_CELLS_IN_CACHE = 2**15
_MOST_BYTES_OF_SUMS = 2**28
_NOTHING, _ALL_ROWS = read_only(np.empty(0)), np.empty(0, np.int64)


def in_ranges(n_rows: int, cycles: float, n_jobs: int | None, task: Callable[[int, int], Any], size: int = 0) -> list:
    """The results, each of `size` numbers, of `task(start, stop)` on ranges that cover the rows and begin at 16s."""
    if cycles < 2 * _CYCLES_PER_RANGE or not n_rows:
        return [task(0, n_rows)]
    worthwhile = min(cycles / (_CYCLES_PER_RANGE + 30 * size), _MOST_RANGES, _MOST_BYTES_OF_SUMS / (8 * size + 1))
    if worthwhile < 2:
        return [task(0, n_rows)]
    step = round_up(-(-n_rows // 2 ** int(np.log2(worthwhile))), 16)
    results: dict[int, Any] = {}
    starts = range(0, n_rows, step)
    n_threads = thread_count(n_jobs, len(starts))
    for_each(starts, lambda start: results.__setitem__(start, task(start, min(start + step, n_rows))), n_threads)
    return [results[start] for start in starts]


def add_up(parts: Iterable[np.ndarray]) -> np.ndarray:
    """In order, into the first."""
    return reduce(operator.iadd, parts)


def _blocks(start: int, stop: int, width: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Parts of a range of rows, each with room in the cache for `width` numbers a row, and zeros up to a four."""
    step = round_up(min(_CELLS_IN_CACHE // width + 1, stop - start) or 1, 4)
    room = aligned_zeros((step, width), np.float64)
    for first in range(start, stop, step):
        room[stop - first :] = 0.0
        yield first, min(first + step, stop), room


@dataclass(frozen=True)
class Design:
    values: Any  # C-ordered or CSR
    centre: np.ndarray  # (n_terms,); a sparse matrix has had it taken from its entries already
    scale: np.ndarray  # (n_terms,)
    has_intercept: bool  # if not, the last column is of zeros
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if is_sharded():  # shards can meet only from the thread that the fit began in
            _ = self.n_all_rows, self.pass_cycles, self.gram_cycles

    @classmethod
    def of(cls, matrix: Matrix, mean: np.ndarray | None, has_intercept: bool, n_jobs: int | None = None) -> Self:
        """Centred on `mean`, if that is given, in every column where it fills no zeros."""
        values, n_rows = matrix.values, matrix.values.shape[0]
        centre = np.zeros(values.shape[1]) if mean is None else mean
        if mean is not None and not isinstance(values, np.ndarray):
            in_first_row = values.indices[: values.indptr[1]]
            might_be_full = np.abs(mean[in_first_row]) > 0.5 * np.abs(values.data[: values.indptr[1]])
            is_full = (
                combined(might_be_full.any()) and combined(n_rows - np.bincount(values.indices, None, len(mean))) == 0
            )
            centre = np.where(is_full, mean, 0.0)
            if centre.any():
                data = values.data - centre[values.indices]
                values = sparse.csr_array((data, values.indices, values.indptr), values.shape)
        return cls(values, centre, matrix.scale, has_intercept, n_jobs)

    @cached_property
    def is_dense(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @cached_property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @cached_property
    def n_all_rows(self) -> int:
        return combined(self.n_rows)

    @cached_property
    def n_terms(self) -> int:
        return self.values.shape[1]

    @cached_property
    def rows(self) -> Rows:
        return as_rows(self.values, self.centre if self.is_dense else 0.0)

    @cached_property
    def factors(self) -> np.ndarray:
        """What each column of `rows`, and then the column of ones, is multiplied by."""
        return np.concatenate([1 / self.scale, [self.has_intercept]])

    @cached_property
    def pass_cycles(self) -> float:
        """The cost of one product with a vector."""
        return combined(self.values.size * (0.6 if self.is_dense else 3.0) + 12.0 * self.n_rows)

    @cached_property
    def gram_cycles(self) -> float:
        """The cost of one row's share of the Gram matrix."""
        if self.is_dense:
            return (self.n_terms + PANEL) ** 2 / 40 + self.n_terms / 2
        return (
            combined(float(np.sum((np.diff(self.rows.starts) + 6.0) ** 2))) / self.n_all_rows * (1 + self.n_terms / 500)
        )

    def take_rows(self, rows: Any) -> Self:
        values = self.values[rows]
        return replace(self, values=np.ascontiguousarray(values) if self.is_dense else values)

    def take_terms(self, terms: np.ndarray) -> Self:
        """`terms` must rise, if they are all or the matrix is sparse."""
        if len(terms) == self.n_terms:
            return self
        if self.is_dense:
            values = np.empty((self.n_rows, len(terms)), self.values.dtype)
            in_ranges(self.n_rows, 8 * values.size, self.n_jobs, partial(take_columns, self.rows, terms, values))
        else:
            values = self._take_sparse_terms(terms)
        return replace(self, values=values, centre=self.centre[terms], scale=self.scale[terms])

    def _take_sparse_terms(self, terms: np.ndarray) -> Any:
        """Several times faster than SciPy's indexing. Memory that is never written costs nothing."""
        places, room = np.full(self.n_terms, -1, np.int32), self.values.nnz + 1
        places[terms] = np.arange(len(terms))
        data, columns = np.empty(room, self.values.dtype), np.empty(room, np.int32)
        starts = np.zeros(self.n_rows + 1, np.int32 if room < 2**31 else np.int64)
        take_entries(self.rows, places, (data, columns, starts))
        return sparse.csr_array((data[: starts[-1]], columns[: starts[-1]], starts), (self.n_rows, len(terms)))

    def block(self, rows: Any = slice(None), terms: slice = slice(None)) -> np.ndarray:
        """Part of Z as a new array, without the column of ones."""
        if not self.is_dense:
            return self.values[rows, terms].toarray() * self.factors[:-1][terms]
        part = self.values[rows, terms] - self.centre[terms]
        part *= self.factors[:-1][terms]
        return part

    def in_term_units(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights and intercepts that give the same scores on the terms as they were, unscaled and uncentred."""
        weights = coefs[..., :-1] / self.scale
        return weights, coefs[..., -1] - weights @ self.centre

    def padded(self, coefs: np.ndarray) -> np.ndarray:
        """The vectors that give these coefficients' scores on `rows`."""
        vectors = self._zeros((len(coefs), len(self.rows.centre)))
        np.multiply(coefs, self.factors, out=vectors[:, : self.n_terms + 1])
        return vectors

    def _zeros(self, shape: tuple[int, int]) -> np.ndarray:
        return aligned_zeros(shape, np.float64) if self.pass_cycles > CYCLES_PER_CALL else np.zeros(shape)

    def _goes_by_column(self, n_outputs: int) -> bool:
        return n_outputs > (4 if self.is_dense else 2)

    def _sum(self, fill: Callable[[int, int, np.ndarray], Any], shape: tuple[int, int], n_passes: float) -> np.ndarray:
        def task(start: int, stop: int) -> np.ndarray:
            fill(start, stop, out := self._zeros(shape))
            return out

        parts = in_ranges(self.n_rows, self.pass_cycles * n_passes, self.n_jobs, task, shape[0] * shape[1])
        return combined(add_up(parts))

    def sum_over_rows(self, fill: Callable[[int, int, np.ndarray], Any], n_outputs: int, n_passes: float) -> np.ndarray:
        """`fill(start, stop, out)` adds multiples of a range of `rows` to padded vectors. Returns those of Z's rows."""
        return self._sum(fill, (n_outputs, len(self.rows.centre)), n_passes)[:, : self.n_terms + 1] * self.factors

    def cycles_per_product(self, n_outputs: int) -> float:
        return self.pass_cycles * (1 + n_outputs / 3 if self._goes_by_column(n_outputs) else n_outputs)

    def times(self, coefs: np.ndarray, by_row: bool = False) -> np.ndarray:
        """The scores, coefs Zᵀ. They are C-ordered, unless `by_row` allows each row's to lie together."""
        k = len(coefs)
        if not self._goes_by_column(k):
            scores = np.empty((k, self.n_rows))
            multiply = partial(products.multiply, self.rows, self.padded(coefs), scores)
            in_ranges(self.n_rows, self.cycles_per_product(k), self.n_jobs, multiply)
            return scores
        vectors = self.side_by_side(coefs * self.factors)
        scores = np.empty((self.n_rows, vectors.shape[1]) if by_row else (k, self.n_rows))

        def task(start: int, stop: int) -> None:
            if by_row:
                multiply_columns(self.rows, vectors, start, stop, scores[start:stop])
                return
            for first, last, part in _blocks(start, stop, vectors.shape[1]):
                multiply_columns(self.rows, vectors, first, last, part)
                transpose(part, scores[:, first:last])

        in_ranges(self.n_rows, self.cycles_per_product(k), self.n_jobs, task)
        return scores.T[:k] if by_row else scores

    def side_by_side(self, vectors: np.ndarray) -> np.ndarray:
        """The vectors as the columns of a padded matrix."""
        out = self._zeros((vectors.shape[1], round_up(len(vectors), WIDTH)))
        transpose(vectors, out)
        return out

    def transposed(self, amounts: np.ndarray) -> np.ndarray:
        """amounts Z, for C-ordered amounts (n_outputs, n_rows or more)."""
        k = len(amounts)
        if not self._goes_by_column(k):
            return self.sum_over_rows(partial(products.multiply_transposed, self.rows, amounts), k, k)
        return self._sum_by_column(lambda start, stop, out: transpose(amounts[:, start:stop], out), k)

    def _sum_by_column(self, find_amounts: Callable[[int, int, np.ndarray], Any], n_outputs: int) -> np.ndarray:
        """amounts Z, where `find_amounts(start, stop, out)` gives those of some rows, side by side."""

        def fill(start: int, stop: int, out: np.ndarray) -> None:
            for first, last, part in _blocks(start, stop, out.shape[1]):
                find_amounts(first, last, part)
                multiply_columns_transposed(self.rows, part, first, last, out)

        sums = np.empty((n_outputs, self.n_terms + 1))
        transpose(self._sum(fill, (self.n_terms + 1, round_up(n_outputs, WIDTH)), n_outputs), sums)
        sums *= self.factors
        return sums

    def times_coupled_gram(self, coefs: np.ndarray, shares: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """As `times_gram`, with weight (diag(shares) - shares sharesᵀ) for each row. Shares lie side by side."""
        vectors = self.side_by_side(coefs * self.factors)

        def find_amounts(start: int, stop: int, out: np.ndarray) -> None:
            multiply_columns(self.rows, vectors, start, stop, out)
            times_row_hessians(shares[start:stop], weight[start:stop], out)

        return self._sum_by_column(find_amounts, len(coefs))

    def times_gram(self, coefs: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one output: coefs Zᵀ diag(weight) Z, and the scores of the rows that have weight."""
        scores = np.zeros(self.n_rows)
        fill = partial(products.multiply_twice, self.rows, self.padded(coefs)[0], weight, scores)
        return self.sum_over_rows(fill, 1, 2), scores[None]

    def squares(self, weight: np.ndarray) -> np.ndarray:
        """The diagonal of Zᵀ diag(weight) Z."""
        return self.sum_over_rows(partial(products.add_squares, self.rows, weight), 1, 1)[0] * self.factors

    def gram(
        self,
        weight: np.ndarray | None,
        rows: np.ndarray | None = None,
        target: np.ndarray | None = None,
        known: np.ndarray = _NOTHING,
    ) -> np.ndarray:
        """Zᵀ diag(weight) Z, over `rows` if they are given. A target is a further column, after the ones.

        `known` is the answer for the first few terms, which saves working it out again.
        """
        optional = [_NOTHING if each is None else read_only(np.ascontiguousarray(each)) for each in (weight, target)]
        sample = Sample(_ALL_ROWS if rows is None else rows, optional[0], optional[1], len(known))
        n_rows, side = self.n_rows if rows is None else len(rows), round_up(self.n_terms + 2, PANEL)
        step = int(_MOST_CYCLES_AT_ONCE / self.gram_cycles) + 1

        def task(start: int, stop: int) -> np.ndarray:
            lower = self._zeros((side, side))
            for first in range(start, stop, step):
                add_gram(self.rows, sample, first, min(first + step, stop), lower)
            return lower

        lower = add_up(in_ranges(n_rows, n_rows * self.gram_cycles, self.n_jobs, task, side**2))
        factors = self.factors if target is None else np.concatenate([self.factors, [1.0]])
        out = np.empty((len(factors), len(factors)))
        mirror(lower, factors, out)
        out = combined(out)
        if len(known):
            out[: len(known), : len(known)] = known
        return out
