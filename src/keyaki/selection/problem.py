"""From a table and the roles of its columns to a learning problem."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from keyaki._messages import count_of, listing
from keyaki.files.options import Options
from keyaki.selection.copies import number_copies, number_groups
from keyaki.selection.ids import choose_features
from keyaki.selection.profiles import Profile, profile_columns
from keyaki.selection.sample import Sample, table_of, take_columns, take_rows
from keyaki.selection.task import Task, check_labels, infer_task, read_labels
from keyaki.table.columns import Column, from_array
from keyaki.table.frames import as_array, as_table
from keyaki.table.target import Target, check_numbers, learn_classes


class Roles(NamedTuple):
    """See `keyaki.compare`. The first four are each a column's name, or its values."""

    target: Any = None
    weight: Any = None
    group: Any = None
    time: Any = None
    drop: Sequence[str] = ()
    use: Sequence[str] = ()
    task: Task | None = None


class Finding(NamedTuple):
    """Something that a user should know of the table. `text` says it in full."""

    kind: str  # "reading", "left out", "rows", "copies", "possible leak", "group" or "time"
    text: str
    columns: Sequence[str] = ()
    score: float | None = None  # the winner's without the leak, by group or by time
    flatters: bool = False  # new rows may well score worse than the table says


@dataclass
class Origin:
    """What is known of a table beyond its cells."""

    options: Options = field(default_factory=Options)
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    unnamed: Collection[str] = ()
    conventions: Mapping[str, str] = field(default_factory=dict)
    remarks: Sequence[str] = ()


class Problem(NamedTuple):
    sample: Sample
    profiles: list[Profile]  # of the sample's columns
    task: Task
    names: dict[str, str]  # of the columns with a role, by role
    findings: list[Finding]
    origin: Origin


def read_problem(path: str | os.PathLike[str], roles: Roles, options: Options) -> Problem:
    from keyaki.files.opening import naming_file
    from keyaki.files.whole import find_column, read_whole

    reading = read_whole(path, options, [roles.target] if isinstance(roles.target, str) else [])
    remarks = [remark.text for remark in reading.remarks]
    origin = Origin(options, reading.locate, reading.unnamed, reading.conventions, remarks)
    with naming_file(path, options):
        if reading.sparse is None:
            return pose_problem(reading.frame, roles, origin)
        label = reading.frame[find_column(roles.target or reading.frame.columns[0], reading.frame.columns)]
        return pose_problem(reading.sparse, roles._replace(target=label), origin)


def pose_problem(source: Any, roles: Roles, origin: Origin) -> Problem:
    if isinstance(frame := nw.from_native(source, pass_through=True), nw.LazyFrame):
        source = frame.collect().to_native()
    return _Posing(source, roles, origin).problem()


class _Posing:
    def __init__(self, source: Any, roles: Roles, origin: Origin) -> None:
        self.source, self.table, self.roles, self.origin = source, as_table(source), roles, origin
        self.spell = origin.options.spell
        self.names: dict[str, str] = {}
        self.findings = [Finding("reading", remark) for remark in origin.remarks]

    def problem(self) -> Problem:
        if self.roles.target is None:
            columns = f" The columns are {listing(self.table.names)}." if self.table.names else ""
            raise ValueError(f"Name the column to predict with {self.spell('target')}.{columns}")
        if not self.table.n_rows:
            raise ValueError("The table is empty: it has a header but no rows.")
        y, labelled = read_labels(self._column("target"), self.names["target"], self.origin.options)
        weight, group, time = map(self._values, ("weight", "group", "time"))
        is_kept = self._rows_to_keep(labelled, weight, time)
        y, rows = y[is_kept], labelled[is_kept]
        task = self.roles.task or infer_task(y)
        check_labels(y, self.names["target"], task, lambda i: self.origin.locate(int(rows[i])), self.origin.options)
        classes, values = learn_classes(y, len(y)) if task is Task.classification else (None, y)
        values = check_numbers(y, len(y), "y") if classes is None else values
        target = Target(values, None if weight is None else weight[rows], 0 if classes is None else len(classes))

        positions, profiles = self._features()
        table = take_columns(self.table, positions)
        if len(rows) < table.n_rows:
            table, profiles = take_rows(table, rows), [profile.take(rows) for profile in profiles]
        copies = number_copies(table, profiles, target)
        if n_copies := len(rows) - 1 - int(copies.max()):
            text = f"Copies of other rows: {n_copies:,}. Each stays on the same side of every split as its original"
            self.findings.append(Finding("copies", text))
        groups = None if group is None else number_groups(group[rows], copies)
        times = None if time is None else time[rows]
        sample = Sample(table, target, classes, copies, groups, times, self.source, rows, positions)
        return Problem(sample, profiles, task, self.names, self.findings, self.origin)

    def _find(self, wanted: Sequence[str], role: str) -> list[str]:
        from keyaki.files.whole import find_columns

        if wanted and self.table.names is None:
            raise ValueError(f"{self.spell(role)} names a column, but the table's columns have no names.")
        return find_columns([wanted] if isinstance(wanted, str) else wanted, self.table.names or [])

    def _column(self, role: str) -> Column:
        given = getattr(self.roles, role)
        if not isinstance(given, str):
            self.names[role] = str(getattr(given, "name", None) or role)
            if isinstance(series := nw.from_native(given, pass_through=True, series_only=True), nw.Series):
                column, shape = as_table(series.alias(role).to_frame().to_native()).column(0), series.shape
            else:
                column, shape = from_array(as_array(given).ravel()), as_array(given).shape
            if shape != (self.table.n_rows,):
                raise ValueError(f"{role} must name a column, or give a value for each of {self.table.n_rows:,} rows.")
            return column
        name, *others = self._find([given], role)
        if others or (role != "target" and name == self.names["target"]):
            raise ValueError(f"{self.spell(role)} takes one column{'' if others else ', other than the target'}.")
        self.names[role] = name
        try:
            return self.table.column((self.table.names or []).index(name))
        except TypeError:
            raise ValueError(f"Column {name!r} holds lists or records. Choose another {self.spell(role)}.") from None

    def _values(self, role: str) -> np.ndarray | None:
        if getattr(self.roles, role) is None:
            return None
        column, names = self._column(role), [self.names[role]]
        (profile,) = profile_columns(table_of([column], names, self.table.n_rows), names)
        if (profile.is_category and role != "group") or (profile.is_time and role == "weight"):
            wanted = "numbers" if role == "weight" else "dates or numbers"
            raise ValueError(f"Column {names[0]!r} does not hold {wanted}. Choose another {self.spell(role)}.")
        return profile.values.astype(np.float64)

    def _rows_to_keep(self, labelled: np.ndarray, weight: np.ndarray | None, time: np.ndarray | None) -> np.ndarray:
        is_kept = np.ones(len(labelled), bool)
        counts = {"no target": self.table.n_rows - len(labelled)}
        if weight is not None:
            if (is_bad := ~(np.isfinite(weight) & (weight >= 0))[labelled]).any():
                place = self.origin.locate(int(labelled[is_bad.argmax()]))
                name = self.names["weight"]
                raise ValueError(f"Column {name!r} is missing, negative or infinite on {place}. Give it a weight.")
            is_kept = weight[labelled] > 0
            counts["a weight of zero"] = int(np.sum(~is_kept))
        if time is not None:
            counts["no time"] = int(np.sum(is_kept & np.isnan(time[labelled])))
            is_kept &= ~np.isnan(time[labelled])
        if not is_kept.any():
            lacks = " or ".join(lack for lack, count in counts.items() if count)
            raise ValueError(f"Every row has {lacks}. Choose other columns.")
        self.findings += [
            Finding("rows", f"Rows left out for having {lack}: {count:,}") for lack, count in counts.items() if count
        ]
        return is_kept

    def _features(self) -> tuple[list[int], list[Profile]]:
        """The positions of the columns to learn from, and their profiles."""
        table, used = self.table, [*self._find(self.roles.use, "use"), self.names.get("time")]
        taken = [
            self.names[role] for role in ("target", "weight", "group") if isinstance(getattr(self.roles, role), str)
        ]
        taken += self._find(self.roles.drop, "drop")
        if table.names is None:
            positions = list(range(table.n_columns))
            return positions, profile_columns(table, [f"x{position}" for position in positions])
        profiles, reasons = choose_features(table, self.origin.unnamed, taken, used)
        if not profiles:
            others = "".join(f" Column {name!r} {reason}." for name, reason in list(reasons.items())[:3])
            raise ValueError(
                f"The table has nothing but {self.names['target']!r} to learn from.{others} Add other columns."
            )
        for name, reason in reasons.items():
            self.findings.append(Finding("left out", f"Column {name!r} {reason}, so it is left out", [name]))
        return list(profiles), list(profiles.values())


def describe_target(problem: Problem) -> str:
    classes = problem.sample.classes
    return f"{problem.task}{'' if classes is None else f', {len(classes)} classes'}"


def describe_size(problem: Problem) -> str:
    return f"{count_of(len(problem.sample), 'row')} and {count_of(problem.sample.table.n_columns, 'column')}"


def remember_conventions(model: Any, problem: Problem) -> None:
    """So that the model later reads numbers and dates as its training file wrote them, and knows its target."""
    encoder, conventions = model._encoder, {**problem.origin.conventions, "target": problem.names["target"]}
    model._encoder = replace(encoder, schema=replace(encoder.schema, conventions=conventions))
