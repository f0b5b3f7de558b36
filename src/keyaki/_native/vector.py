"""Short vectors for kernels, with NumPy's operators.

A vector is a fixed number of lanes of one type. `+ - * / & | ^ << >>` and comparisons work
lane by lane; a scalar operand takes the vector's type. They are generic LLVM vectors, which LLVM
maps to whatever registers the processor has. The functions here exist in compiled code only.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from keyaki._native.memory import call_llvm, item_pointer

Vector: TypeAlias = Any  # for annotations: a vector has no Python class


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        self.is_signed = getattr(dtype, "signed", False)
        super().__init__(f"{dtype}x{lanes}")

    @property
    def llvm_name(self) -> str:
        return f"v{self.lanes}{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(lanes))(lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: VectorType) -> Any:
    """`value` as a vector: a scalar is converted and copied to every lane."""
    if isinstance(kind, VectorType):
        return value
    blank = context.get_value_type(vector)(None)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(blank, scalar, cgutils.int32_t(0))
    return _shuffle(builder, first, blank, [0] * vector.lanes)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any, Any]:
    vector = _common_type(*kinds)
    a, b = (_spread(context, builder, *operand, vector) for operand in zip(values, kinds, strict=True))
    return vector, a, b


def _common_type(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _define_operator(function: Any, build: Callable[..., Any], gives_mask: bool = False) -> None:
    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            vector = _common_type(*args)
            return vector and (VectorType(types.boolean, vector.lanes) if gives_mask else vector)(*args)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_operands(context, builder, signature.args, args))

    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *operands)(lower)


def _define_arithmetic(name: str, floating: str, signed: str, unsigned: str) -> None:
    def build(builder: Any, vector: VectorType, a: Any, b: Any) -> Any:
        return getattr(builder, floating if vector.is_float else signed if vector.is_signed else unsigned)(a, b)

    _define_operator(getattr(operator, f"__{name}__"), build)
    _define_operator(getattr(operator, f"__i{name}__"), build)


def _compare(builder: Any, vector: VectorType, symbol: str, a: Any, b: Any) -> Any:
    if vector.is_float:  # as in NumPy, a NaN fails every comparison but "!="
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    return (builder.icmp_signed if vector.is_signed else builder.icmp_unsigned)(symbol, a, b)


def _define_comparison(name: str, symbol: str) -> None:
    def build(builder: Any, vector: VectorType, a: Any, b: Any) -> Any:
        return _compare(builder, vector, symbol, a, b)

    _define_operator(getattr(operator, name), build, gives_mask=True)


_define_arithmetic("add", "fadd", "add", "add")
_define_arithmetic("sub", "fsub", "sub", "sub")
_define_arithmetic("mul", "fmul", "mul", "mul")
_define_arithmetic("truediv", "fdiv", "", "")
_define_arithmetic("and", "", "and_", "and_")
_define_arithmetic("or", "", "or_", "or_")
_define_arithmetic("xor", "", "xor", "xor")
_define_arithmetic("lshift", "", "shl", "shl")
_define_arithmetic("rshift", "", "ashr", "lshr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_comparison(_name, _symbol)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index : index + lanes]`, along the last axis. `lanes` is a constant."""
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None
    vector = VectorType(array.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        pointer = item_pointer(context, builder, signature, args, vector.lanes)
        return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)

    return vector(array, index, lanes), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`array[index : index + lanes] = vector`, along the last axis, converting to the array's type."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _convert(context, builder, args[2], vector, VectorType(array.dtype, vector.lanes))
        pointer = item_pointer(context, builder, signature, args, vector.lanes)
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)

    return (types.void(array, index, vector), build) if array.layout == "C" else None


@intrinsic(prefer_literal=True)
def full(_: Any, lanes: Any, value: Any, dtype: Any) -> Any:
    """`np.full(lanes, value, dtype)`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(dtype.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[1], value, vector)

    return vector(lanes, value, dtype), build


@intrinsic
def lane_numbers(_: Any, vector: Any) -> Any:
    """`np.arange(lanes)`, of the same type as `vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0].type(list(range(vector.lanes)))

    return vector(vector), build


def _convert(context: Any, builder: Any, value: Any, source: VectorType, target: VectorType) -> Any:
    kind = context.get_value_type(target)
    if source.is_float != target.is_float:
        return (builder.fptosi if source.is_float else builder.sitofp)(value, kind)
    if kind == value.type:
        return value
    if target.dtype.bitwidth < source.dtype.bitwidth:
        return (builder.fptrunc if source.is_float else builder.trunc)(value, kind)
    return (builder.fpext if source.is_float else builder.sext if source.is_signed else builder.zext)(value, kind)


@intrinsic
def astype(_: Any, vector: Any, dtype: Any) -> Any:
    """`vector.astype(dtype)`. Between floats and integers, the integers are taken as signed."""
    target = VectorType(dtype.dtype, vector.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], vector, target)

    return target(vector, dtype), build


@intrinsic
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """`vector.view(dtype)`."""
    target = VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return target(vector, dtype), build


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where(mask, if_true, if_false)`. One of the two may be a scalar."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, a, b = _operands(context, builder, signature.args[1:], args[1:])
        return builder.select(args[0], a, b)

    return _common_type(if_true, if_false)(mask, if_true, if_false), build


def _lane_winner(symbol: str) -> Any:
    @intrinsic
    def winner(_: Any, first: Any, second: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector, a, b = _operands(context, builder, signature.args, args)
            return builder.select(_compare(builder, vector, symbol, a, b), a, b)

        return _common_type(first, second)(first, second), build

    return winner


maximum = _lane_winner(">")  # `np.maximum`, except that a NaN gives the second operand
minimum = _lane_winner("<")


def _float_function(name: str) -> Any:
    @intrinsic
    def function(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return call_llvm(builder, f"llvm.{name}.{vector.llvm_name}", args[0].type, args[0])

        return vector(vector), build

    return function


absolute = _float_function("fabs")  # `np.absolute`
rint = _float_function("rint")  # `np.rint`


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, half = args[0], vector.lanes // 2
            while half:  # halves meet in a fixed order, so a float total is the same everywhere
                low, high = (_shuffle(builder, value, value, list(range(i, i + half))) for i in (0, half))
                value, half = combine(builder, vector, low, high), half // 2
            return builder.extract_element(value, cgutils.int32_t(0))

        return vector.dtype(vector), build

    return reduce


# `np.sum`, `np.max` and `np.min`
total = _reduction(lambda builder, vector, a, b: (builder.fadd if vector.is_float else builder.add)(a, b))
largest = _reduction(lambda builder, vector, a, b: builder.select(_compare(builder, vector, ">", a, b), a, b))
smallest = _reduction(lambda builder, vector, a, b: builder.select(_compare(builder, vector, "<", a, b), a, b))


@intrinsic
def count_true(_: Any, mask: Any) -> Any:
    """`np.count_nonzero(mask)`, for up to 64 lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(mask.lanes))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(mask), build


@intrinsic
def running_total(_: Any, vector: Any) -> Any:
    """`np.cumsum(vector)`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, n, step = args[0], vector.lanes, 1
        while step < n:
            shifted = _shuffle(builder, value.type(None), value, list(range(n - step, 2 * n - step)))
            value, step = (builder.fadd if vector.is_float else builder.add)(value, shifted), 2 * step
        return value

    return vector(vector), build


@intrinsic
def repeat_last(_: Any, vector: Any) -> Any:
    """`np.full_like(vector, vector[-1])`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], args[0], [vector.lanes - 1] * vector.lanes)

    return vector(vector), build


@intrinsic(prefer_literal=True)
def load_strided(_: Any, address: Any, stride: Any, lanes: Any, dtype: Any) -> Any:
    """The `lanes` numbers of type `dtype` that start at a memory address and lie `stride` bytes apart."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(dtype.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        out = cgutils.alloca_once(builder, kind)
        is_packed = builder.icmp_signed("==", args[1], args[1].type(vector.dtype.bitwidth // 8))
        with builder.if_else(is_packed) as (packed, scattered):
            with packed:
                builder.store(builder.load(builder.inttoptr(args[0], kind.as_pointer()), align=1), out)
            with scattered:
                value, place = kind(None), args[0]
                for lane in range(vector.lanes):
                    number = builder.load(builder.inttoptr(place, kind.element.as_pointer()), align=1)
                    value, place = (
                        builder.insert_element(value, number, cgutils.int32_t(lane)),
                        builder.add(place, args[1]),
                    )
                builder.store(value, out)
        return builder.load(out)

    return vector(types.int64, types.int64, lanes, dtype), build


@intrinsic
def to_bits(_: Any, mask: Any) -> Any:
    """An int64 whose bit i is `mask[i]`, for up to 64 lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), build
