"""How a fit tells whoever is watching how far it has come."""

from collections.abc import Callable
from contextvars import ContextVar

Report = Callable[[str, int, int | None], object]  # the stage, steps done, and steps planned if known

watcher: ContextVar[Report] = ContextVar("watcher", default=lambda stage, n_done, n_planned: None)
