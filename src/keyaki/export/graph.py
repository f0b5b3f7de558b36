"""Building an ONNX graph with Python's operators. This is the only module that knows the `onnx` package.

A Python float becomes a double and an int an int64. ONNX converts nothing, so the two sides must agree.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

MOST_BYTES = 2**31 - 2**20  # Protocol Buffers hold no more than 2 GB
_OPSETS = {"": 18, "ai.onnx.ml": 5}  # 5 has trees in double precision
_IR_VERSION = 10
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
_CELLS_IN_A_BLOCK = 2**21


class Refusal(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"This model cannot be exported to ONNX: {reason}")


def _binary(operator: str, swapped: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self.graph.apply(operator, *((other, self) if swapped else (self, other)))


@dataclass(frozen=True, eq=False)
class Tensor:
    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that an array on the left leaves the operation to us
    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __matmul__, __gt__, __ge__, equals = map(_binary, ("MatMul", "Greater", "GreaterOrEqual", "Equal"))

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.apply(operator, self, *others, **attributes)

    def astype(self, dtype: type) -> "Tensor":
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def choose(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.apply("Where", if_true, if_false)

    def look_up(self, table: Any) -> "Tensor":
        """`table[self]`."""
        return self.graph.apply("Gather", table, self)

    def take(self, places: Any, axis: int = 1) -> "Tensor":
        return self.apply("Gather", np.asarray(places, np.int64), axis=axis)

    def expand(self, axis: int = 1) -> "Tensor":
        return self.apply("Unsqueeze", [axis])

    def sum(self, axis: int = 1, keepdims: bool = False) -> "Tensor":
        return self.apply("ReduceSum", [axis], keepdims=int(keepdims))

    def argmax(self) -> "Tensor":
        """The first of each row's largest."""
        return self.apply("ArgMax", axis=1, keepdims=0)

    def least(self, k: int) -> list["Tensor"]:
        """Each row's `k` least values, rising, and their places. Of equal values, the earlier comes first."""
        return self.graph.add_node("TopK", [self, [k]], 2, axis=1, largest=0)


def _describe(name: str, dtype: Any, shape: Sequence[Any] | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Graph:
    """`inputs` has the type of each, float64 or object for text. Every input has one value for each row."""

    def __init__(self, inputs: dict[str, type]) -> None:
        self.inputs = [Tensor(self, name) for name in inputs]
        self._input_types, self._numbers, self._n_bytes = inputs, count(), 0
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._scalars: dict[str, Tensor] = {}
        self._outputs: list[ValueInfoProto] = []

    def _new_tensor(self) -> Tensor:
        names = (f"_{number}" for number in self._numbers)
        return Tensor(self, next(name for name in names if name not in self._input_types))

    def is_text(self, column: Tensor) -> bool:
        return self._input_types[column.name] is object

    def check_room(self, n_bytes: int) -> None:
        if self._n_bytes + n_bytes > MOST_BYTES:
            raise Refusal("it would take more than the 2 GB that an ONNX file can hold. Fit a smaller one.")

    def _pack(self, values: np.ndarray, name: str | None = None) -> TensorProto:
        self.check_room(values.nbytes)
        self._n_bytes += values.nbytes
        return numpy_helper.from_array(values, name)

    def _tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        values = np.asarray(value)
        key = repr((values.dtype, values.shape, values.item())) if values.size == 1 else ""
        if not key or key not in self._scalars:
            self._scalars[key] = self._new_tensor()
            self._constants.append(self._pack(values, self._scalars[key].name))
        return self._scalars[key]

    def add_node(self, operator: str, inputs: Sequence[Any], n_outputs: int, **attributes: Any) -> list[Tensor]:
        names = ["" if each is None else self._tensor(each).name for each in inputs]
        outputs = [self._new_tensor() for _ in range(n_outputs)]
        attributes = {
            key: self._pack(each) if isinstance(each, np.ndarray) else each for key, each in attributes.items()
        }
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
        self._nodes.append(
            helper.make_node(operator, names, [each.name for each in outputs], domain=domain, **attributes)
        )
        return outputs

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.add_node(operator, inputs, 1, **attributes)[0]

    def join(self, blocks: Sequence[Tensor], axis: int = 1) -> Tensor:
        return blocks[0] if len(blocks) == 1 else self.apply("Concat", *blocks, axis=axis)

    def stack(self, columns: Sequence[Tensor]) -> Tensor:
        """(n_rows, len(columns)). With no columns there is one of zeros, as not every runtime takes empty matrices."""
        if not columns:
            zeros = self.apply("Expand", 0.0, self.inputs[0].apply("Shape"))
            return zeros.expand()
        return self.join([column.expand() for column in columns])

    def in_blocks(self, work: Callable[..., Tensor], tables: Sequence[Tensor], n_cells: int, width: int) -> Tensor:
        """`work(*tables)`, (n_rows, width) doubles, a block of rows at a time. It needs `n_cells` for each row."""
        size = max(1, _CELLS_IN_A_BLOCK // max(n_cells, 1))
        n_blocks = (tables[0].apply("Shape").take(0, axis=0) + (size - 1)) / size
        number, goes_on, done = (self._new_tensor() for _ in range(3))
        outer, self._nodes = self._nodes, []
        start = (number * size).apply("Reshape", [1])
        more = self.join([done, work(*(table.apply("Slice", start, start + size, [0]) for table in tables))], axis=0)
        still = goes_on.apply("Identity")
        inputs = [_describe(number.name, np.int64, []), _describe(goes_on.name, bool, [])]
        inputs.append(_describe(done.name, np.float64, [None, width]))
        outputs = [_describe(still.name, bool, []), _describe(more.name, np.float64, [None, width])]
        body, self._nodes = helper.make_graph(self._nodes, "block", inputs, outputs), outer
        return self.apply("Loop", n_blocks, True, np.empty((0, width)), body=body)

    def add_output(self, name: str, tensor: Tensor, dtype: Any, *shape: int | None) -> None:
        if name in self._input_types:
            raise Refusal(f"its column {name!r} has the name of an output. Rename the column and fit again.")
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_describe(name, dtype, ["rows", *shape]))

    def to_model(self, name: str, metadata: dict[str, str]) -> ModelProto:
        inputs = [_describe(column, dtype, ["rows"]) for column, dtype in self._input_types.items()]
        graph = helper.make_graph(self._nodes, name, inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="keyaki")
        helper.set_model_props(model, metadata)
        return model
