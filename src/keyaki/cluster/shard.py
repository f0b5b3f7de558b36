"""One shard's `fit`, as a Dask actor. It runs in a thread, which pauses at each exchange for the client's answer."""

import asyncio
import pickle
import queue
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from distributed import get_worker

from keyaki._progress import watcher
from keyaki._shards import link
from keyaki.cluster.dealing import concatenate
from keyaki.cluster.parcels import Parcel, unwrap, wrap


class Message(NamedTuple):
    """From a shard to the client. Without `combine`, the fit has ended and `value` is the model or an error."""

    value: Any
    combine: Callable[[Any, Any], Any] | None = None
    is_last: bool = False
    steps: tuple[Any, ...] = ()  # that the first shard has finished since its last message
    progress: tuple[Any, ...] = ()


class Plan(NamedTuple):
    estimator: bytes
    rank: int
    n_shards: int
    steps: bytes  # the results of those finished before a restart


class _Stopped(BaseException):
    pass


class _Link:
    def __init__(self, plan: Plan) -> None:
        self.rank, self.n_shards = plan.rank, plan.n_shards
        self.turns: queue.SimpleQueue[tuple[Parcel, Future[Parcel]] | None] = queue.SimpleQueue()
        self._remembered, self._finished = deque(pickle.loads(plan.steps)), list[Any]()
        self._progress: tuple[Any, ...] = ()

    def exchange(self, value: Any, combine: Callable[[Any, Any], Any], is_last: bool = False) -> Any:
        self._send(Message(value, combine, is_last, tuple(self._finished), self._progress))
        self._finished.clear()
        return unwrap(self._wait())

    def remember(self, step: Callable[[], Any]) -> Any:
        if self._remembered:
            return self._remembered.popleft()
        result = step()
        self._finished += [result] * (self.rank == 0)
        return result

    def _send(self, message: Message) -> None:
        self._reply.set_result(wrap(message))

    def _wait(self) -> Parcel:
        if (turn := self.turns.get()) is None:
            raise _Stopped
        answer, self._reply = turn
        return answer

    def run(self, estimator: Any, pieces: dict[str, list[Any]], settings: dict[str, Any]) -> None:
        link.set(self)
        watcher.set(lambda *progress: setattr(self, "_progress", progress))
        try:
            self._wait()
            tables = {name: concatenate(pieces.pop(name)) for name in list(pieces)}
            with warnings.catch_warnings(record=True) as caught:
                estimator.fit(**tables, **settings)
            self._send(Message((estimator, [each.message for each in caught]) if self.rank == 0 else None))
        except _Stopped:
            pass
        except Exception as error:
            self._send(Message(error))


class Shard:
    def __init__(self, plan: Plan, pieces: dict[str, list[Any]], settings: dict[str, Any]) -> None:
        own, estimator = _Link(plan), pickle.loads(plan.estimator)
        estimator.n_jobs = estimator.n_jobs or get_worker().state.nthreads
        self._turns, self._n_turns = own.turns, 0
        weakref.finalize(self, own.turns.put, None)  # the thread ends when Dask lets go of the actor
        arguments = estimator, dict(pieces), settings
        threading.Thread(target=own.run, args=arguments, name="keyaki-shard", daemon=True).start()

    async def resume(self, turn: int, answer: Parcel) -> Parcel:
        """Give the fit the answer to its last message, and wait for its next."""
        if turn != self._n_turns:
            raise ConnectionError("This shard has lost its place.")
        self._n_turns += 1
        reply: Future[Parcel] = Future()
        self._turns.put((answer, reply))
        return await asyncio.wrap_future(reply)
