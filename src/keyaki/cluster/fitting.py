"""The client's side of a fit: start the shards, combine what they exchange, and start again if a worker is lost."""

import asyncio
import contextlib
import functools
import pickle
import uuid
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np
from distributed import Client, KilledWorker, default_client
from sklearn.base import clone

from keyaki._parameters import check_parameters, draw_seed
from keyaki._progress import watcher
from keyaki._shards import cannot_use
from keyaki.cluster.dealing import Spread
from keyaki.cluster.parcels import Parcel, unwrap, wrap
from keyaki.cluster.shard import Message, Plan, Shard

_ROW_ARGUMENTS = (("X", "y", "sample_weight"), ("X_val", "y_val", "sample_weight_val"))
_FEWEST_ROWS_PER_SHARD = 20
_MOST_LOSSES_WITHOUT_PROGRESS = 3
_SECONDS_BETWEEN_CHECKS, _SECONDS_TO_WAIT_FOR_A_WORKER = 1, 60


def fit_on_cluster(estimator: Any, arguments: dict[str, Any]) -> Any:
    """`arguments` are those of `fit`, by name."""
    if not estimator._shards_hold:
        raise ValueError(
            f"{type(estimator).__name__} needs all its training rows on one machine. If they fit there, give it "
            "X.compute(). Gradient boosting, forests, and linear and logistic regression can train on a cluster."
        )
    check_parameters(estimator, estimator._parameter_rules)
    dealt = [name for names in _ROW_ARGUMENTS for name in names]
    if others := [name for name, value in arguments.items() if name not in dealt and value is not None]:
        raise cannot_use(others)
    try:
        client = default_client()
    except ValueError:
        raise ValueError("Training on a Dask table needs a distributed.Client. Start one first.") from None
    blank = clone(estimator)
    if hasattr(blank, "random_state"):  # so that all shards draw alike
        blank.random_state = draw_seed(estimator.random_state)

    with _calling_workers_directly(client):
        pieces = _deal(client, arguments, estimator._shards_hold == "random rows")
        settings = {name: value for name, value in arguments.items() if _is_one_value(value)}
        try:
            fitted, notices = _run_until_done(client, cloudpickle.dumps(blank), pieces, settings)
        finally:
            pieces.clear()
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    parameters = estimator.get_params(deep=False)
    vars(estimator).clear()
    vars(estimator).update(vars(fitted) | parameters)
    return estimator


@contextlib.contextmanager
def _calling_workers_directly(client: Client) -> Iterator[None]:
    """Unless told not to. A call by way of the scheduler takes several times as long."""
    before, client.direct_to_workers = client.direct_to_workers, client.direct_to_workers is not False
    try:
        yield
    finally:
        client.direct_to_workers = before


def _workers(client: Client) -> list[str]:
    client.wait_for_workers(1, _SECONDS_TO_WAIT_FOR_A_WORKER)
    return sorted(client.nthreads())


def _deal(client: Client, arguments: dict[str, Any], at_random: bool) -> list[dict[str, Any]]:
    """For each shard, the pieces of every argument that has rows."""
    n_shards, dealt = len(_workers(client)), {}
    for names in _ROW_ARGUMENTS:
        given = {name: arguments.get(name) for name in names}
        spreads = [Spread(client, name, values) for name, values in given.items() if not _is_one_value(values)]
        counts = [spread.count() for spread in spreads]
        if names[0] == "X":
            n_shards = max(1, min(n_shards, counts[0] // _FEWEST_ROWS_PER_SHARD))
        for spread, count in zip(spreads, counts, strict=True):
            if count != counts[0]:
                raise ValueError(
                    f"{spread.name} should have one value for each of the {counts[0]} rows, but has {count}."
                )
            dealt[spread.name] = spread.deal(n_shards, at_random)
    return [{name: shards[rank] for name, shards in dealt.items()} for rank in range(n_shards)]


def _is_one_value(values: Any) -> bool:
    return values is None or np.isscalar(values)


def _run_until_done(client: Client, estimator: bytes, pieces: list[dict[str, Any]], settings: dict[str, Any]) -> Any:
    """The shards stay as they are when workers come and go, and so does the model."""
    steps: list[Any] = []
    n_losses = 0
    while True:
        workers, n_steps, done = _workers(client), len(steps), pickle.dumps(steps)
        futures = [
            client.submit(
                Shard,
                Plan(estimator, rank, len(pieces), done),
                own,
                settings,
                key=f"keyaki-shard-{uuid.uuid4().hex}",
                workers=workers[rank % len(workers)],
                allow_other_workers=True,
                actor=True,
            )
            for rank, own in enumerate(pieces)
        ]
        try:
            return _converse(client, client.gather(futures), steps)
        except (_WorkerLost, KilledWorker) as error:
            n_losses = 1 if len(steps) > n_steps else n_losses + 1
            if n_losses > _MOST_LOSSES_WITHOUT_PROGRESS:
                raise ConnectionError(
                    "Workers keep dying or cannot be reached. They may be short of memory."
                ) from error
        finally:
            client.cancel(futures, force=True)


class _WorkerLost(Exception):
    pass


def _converse(client: Client, shards: Sequence[Any], steps: list[Any]) -> Any:
    """Answer the shards until the fit ends. `steps` gets the results of the steps that they finish."""
    turn, answer, report = 0, wrap(None), watcher.get()
    while True:
        messages = [unwrap(reply) for reply in _resume(client, shards, turn, answer)]
        for rank, message in enumerate(messages):
            if isinstance(message.value, Exception):
                message.value.add_note(f"Rows are counted within shard {rank + 1} of {len(shards)}.")
                raise message.value
        first: Message = messages[0]
        if first.combine is None:
            return first.value
        steps += first.steps
        if first.progress:
            report(*first.progress)
        answer = wrap(functools.reduce(first.combine, [message.value for message in messages]))
        shards, turn = shards[:1] if first.is_last else shards, turn + 1


def _resume(client: Client, shards: Sequence[Any], turn: int, answer: Parcel) -> list[Parcel]:
    async def call_all() -> list[Parcel]:
        calls = asyncio.gather(*(shard.resume(turn, answer) for shard in shards))
        calls.add_done_callback(lambda done: done.exception())  # or else asyncio reports one that comes too late
        while not (await asyncio.wait([calls], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
            if {shard._address for shard in shards} - set(await client.nthreads()):
                raise ConnectionError("A worker has gone.")
        return calls.result()

    try:
        return client.sync(call_all)
    except (OSError, RuntimeError) as error:
        raise _WorkerLost from error
