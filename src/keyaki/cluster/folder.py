"""A folder of Parquet files on a cluster: what `keyaki fit` and `keyaki predict` need of it."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from keyaki.cluster.predicting import Frozen
from keyaki.files.whole import find_column, find_columns
from keyaki.selection.fitting import answers, join
from keyaki.selection.metrics import Outcome
from keyaki.selection.problem import Roles
from keyaki.selection.task import Task, infer_task

_SECONDS_TO_CONNECT = 10
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 200_000
_ENOUGH_LABELS = 50  # of each partition's distinct ones, to tell classes from numbers


@contextlib.contextmanager
def opened(folder: Path, address: str) -> Iterator[tuple[Client, dd.DataFrame]]:
    if not folder.exists():
        raise FileNotFoundError(2, "", str(folder))
    try:
        table = dd.read_parquet(str(folder.resolve()))  # the workers have other working folders
    except (ValueError, OSError) as error:
        raise ValueError(f"--scheduler takes a folder of Parquet files, and {folder} is not one: {error}") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
    except OSError:
        raise ValueError(f"No Dask scheduler answers at {address}. Start one, or correct --scheduler.") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what goes wrong is said once, as an error
    with client:
        yield client, table


class Labelled(NamedTuple):
    """The rows that have a target, on the workers."""

    table: dd.DataFrame
    target: str
    weight: str | None
    columns: list[str]

    @classmethod
    def of(cls, table: dd.DataFrame, roles: Roles) -> tuple[Self, int]:
        """Also returns how many rows lack a target."""
        names = list(table.columns)
        target, weight = find_column(roles.target, names), roles.weight and find_column(roles.weight, names)
        dropped = set(find_columns(roles.drop, names)) - {target, weight}
        table = table.drop(columns=list(dropped)).persist()
        columns = [name for name in table.columns if name not in (target, weight)]
        return cls(table.dropna(subset=[target]), target, weight, columns), int(table[target].isna().sum().compute())

    def infer_task(self) -> Task:
        some = self.table[self.target].map_partitions(_some_labels).compute()
        return infer_task(np.array(some.tolist()))

    def fit(self, estimator: Any) -> Any:
        return estimator.fit(self.table[self.columns], self.table[self.target], self.weight and self.table[self.weight])

    def split(self, n_rows: int) -> tuple[Self, Self]:
        """Rows to train on and to test on. Chosen by their content, so that copies stay together."""
        share, both = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / n_rows), (False, True)
        tables = [self.table.map_partitions(_side, [*self.columns, self.target], share, side) for side in both]
        return self._replace(table=tables[0]), self._replace(table=tables[1])

    def outcome(self, client: Client, model: Any, classes: np.ndarray | None) -> Outcome | None:
        """None if there are no rows."""
        names = self.target, self.weight
        outcomes = in_order(client, self.table, model, lambda model, part: _answers(model, part, *names, classes))
        found = [outcome for outcome in outcomes if outcome]
        return join(found) if found else None


def _some_labels(labels: pd.Series) -> pd.Series:
    return pd.concat([labels.drop_duplicates().head(_ENOUGH_LABELS), labels.head(_ENOUGH_LABELS)]).head(len(labels))


def _side(part: pd.DataFrame, columns: list[str], share: float, is_test: bool) -> pd.DataFrame:
    draws = pd.util.hash_pandas_object(part[columns], index=False).to_numpy() / 2.0**64
    return part[(draws < share) == is_test]


def _answers(
    model: Any, part: pd.DataFrame, target: str, weight: str | None, classes: np.ndarray | None
) -> Outcome | None:
    if part.empty:
        return None
    truth = part[target].to_numpy(np.float64 if classes is None else object)
    truth = truth if classes is None else pd.Index(classes.astype(object)).get_indexer(truth)
    return answers(model, part, truth, part[weight].to_numpy(np.float64) if weight else None, classes)


def in_order(client: Client, table: dd.DataFrame, model: Any, task: Callable[[Any, Any], Any]) -> Iterator[Any]:
    """`task(model, partition)` for each partition, with few enough under way that the client's memory stays flat."""
    frozen, under_way = client.submit(Frozen, model, pure=False), deque[Any]()
    n_ahead = 2 * max(1, sum(client.nthreads().values()))
    for part in table.to_delayed():
        under_way.append(
            client.submit(lambda each, rows: task(each.model, rows), frozen, client.compute(part), pure=False)
        )
        if len(under_way) > n_ahead:
            yield under_way.popleft().result()
    while under_way:
        yield under_way.popleft().result()
