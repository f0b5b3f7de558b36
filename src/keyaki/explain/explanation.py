"""SHAP values as users hold them."""

import sys
from functools import cached_property
from typing import Any

import numpy as np

from keyaki._messages import listing
from keyaki.explain.importance import Importances
from keyaki.explain.probe import unnamed
from keyaki.table.schema import CategoryType, ColumnType, Schema, TimeType


class Explanation:
    """Each column's part in each row's prediction. `base_values + values.sum(axis=1)` is the model's output.

    Index it for one row or several. The `shap` package's plots take it as one of their own.

    Attributes
    ----------
    values : array of shape (n_rows, n_columns), or (n_rows, n_columns, n_classes) with over two classes
        With two classes, these are the second's.
    base_values : array of shape (n_rows,) or (n_rows, n_classes)
        The mean output over the training rows.
    scale : str
        What the output is: "prediction", "probability", "log odds", "log prediction" or "score".
    feature_names, output_names : lists
        The columns, and the classes that are explained. A regressor has None for the latter.
    data, display_data : arrays of shape (n_rows, n_columns)
        The table as numbers, and with its own categories and dates.
    """

    def __init__(
        self,
        values: np.ndarray,
        base_values: Any,
        data: np.ndarray,
        schema: Schema,
        output_names: list[str] | None,
        scale: str,
    ) -> None:
        self.values, self.base_values, self.data, self._schema = values, base_values, data, schema
        self.feature_names, self.output_names = list(schema.names or unnamed(schema.n_columns)), output_names
        self.scale = scale

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanation, (self.values, self.base_values, self.data, self._schema, self.output_names, self.scale)

    def __repr__(self) -> str:
        return f"<Explanation of shape {self.shape}: SHAP values of the {self.scale} for {listing(self.feature_names)}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Any:
        """Some rows. An index into columns, such as `[:, "age"]`, gives a `shap.Explanation`."""
        if isinstance(rows, tuple | str) or self.data.ndim == 1:
            return self.to_shap()[rows]
        picked = self.values[rows], self.base_values[rows], self.data[rows]
        return Explanation(*picked, self._schema, self.output_names, self.scale)

    def of_class(self, label: Any) -> "Explanation":
        """The values for one of the classes that are explained."""
        names = self.output_names or []
        if str(label) not in names:
            raise ValueError(f"There is no class {label!r} here. The explanation has {listing(names) or 'none'}.")
        if len(names) == 1:
            return self
        place = names.index(str(label))
        picked = self.values[..., place], self.base_values.T[place], self.data
        return Explanation(*picked, self._schema, [str(label)], self.scale)

    def importances(self) -> Importances:
        """Each column's mean absolute value, over the rows and classes."""
        sizes = np.moveaxis(np.abs(self.values), self.data.ndim - 1, 0).reshape(len(self.feature_names), -1)
        return Importances.ranked(self.feature_names, sizes.mean(axis=1), None, f"mean |SHAP value|, in {self.scale}")

    @cached_property
    def display_data(self) -> np.ndarray:
        cells = np.atleast_2d(self.data).astype(object)
        for place, kind in self._schema.types.items():
            cells[:, place] = _decode(np.atleast_2d(self.data)[:, place], kind)
        return cells.reshape(self.data.shape)

    def to_shap(self) -> Any:
        """The same as a `shap.Explanation`. It needs the `shap` package."""
        import shap

        has_classes = self.values.ndim > self.data.ndim
        return shap.Explanation(
            self.values,
            self.base_values,
            self.data,
            self.display_data if self._schema.types else None,
            feature_names=self.feature_names,
            output_names=self.output_names if has_classes else None,
        )

    # shap's plots insist on its own class, which takes seconds to import. So once a user has imported it, this
    # object passes for one and forwards what it lacks, as any proxy does.
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(sys.modules.get("shap"), "Explanation", Explanation)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "shap" not in sys.modules:
            raise AttributeError(f"'Explanation' object has no attribute {name!r}")
        return getattr(self.to_shap(), name)


def _decode(features: np.ndarray, kind: ColumnType) -> np.ndarray:
    """A column's own values, from the numbers that stand for them."""
    is_known = np.isfinite(features)
    whole, cells = np.floor(features[is_known]).astype(np.int64), np.full(len(features), np.nan, object)
    if isinstance(kind, CategoryType):
        cells[:], cells[is_known] = "missing", np.array(kind.levels, object)[whole]
    elif isinstance(kind, TimeType):
        cells[:], cells[is_known] = "missing", np.datetime_as_string((whole + kind.origin).astype("M8[s]"), "auto")
    else:
        cells[is_known] = whole.astype(object) + kind.origin
    return cells
