"""CasADi graphs to kernels: functions that work on eight lanes at once.

Each argument of a kernel is a buffer of shape (size, 8). No lane ever affects another.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca

from bayesdose.engine.machine_code import Compiled, assemble
from bayesdose.engine.vector_ir import LANES, MASK, REAL, Body, Value

Symbolic = Any

_ELEMENTARY = {ca.OP_EXP: "exp", ca.OP_EXPM1: "expm1", ca.OP_LOG: "log", ca.OP_LOG1P: "log1p"}
_INTRINSIC = {
    ca.OP_SQRT: "sqrt",
    ca.OP_FABS: "fabs",
    ca.OP_FLOOR: "floor",
    ca.OP_CEIL: "ceil",
    ca.OP_SIN: "sin",
    ca.OP_COS: "cos",
}
_COSTLY = {*_ELEMENTARY, ca.OP_SQRT, ca.OP_DIV, ca.OP_INV}
_RELATION = {ca.OP_LT: "olt", ca.OP_LE: "ole", ca.OP_EQ: "oeq", ca.OP_NE: "une"}
# Writing a function out in place saves a call, and costs about a millisecond to compile.
_MOST_WRITTEN_OUT = 16


def _truth(body: Body, value: Value) -> str:
    return body.compare("une", value, 0.0)


def _extreme(body: Body, relation: str, a: Value, b: Value) -> str:
    # Unlike C's fmin and fmax, a NaN is passed on, so that a failure cannot hide.
    chosen = body.select(body.compare(relation, a, b), a, b)
    return body.select(body.compare("uno", a, 0.0), a, chosen)


_OPERATIONS: dict[int, Callable[..., Value]] = {
    ca.OP_ASSIGN: lambda body, a: a,
    ca.OP_ADD: Body.add,
    ca.OP_SUB: Body.subtract,
    ca.OP_MUL: Body.multiply,
    ca.OP_DIV: Body.divide,
    ca.OP_NEG: lambda body, a: body.subtract(-0.0, a),
    ca.OP_SQ: lambda body, a: body.multiply(a, a),
    ca.OP_TWICE: lambda body, a: body.add(a, a),
    ca.OP_INV: lambda body, a: body.divide(1.0, a),
    ca.OP_FMIN: lambda body, a, b: _extreme(body, "olt", a, b),
    ca.OP_FMAX: lambda body, a, b: _extreme(body, "ogt", a, b),
    ca.OP_IF_ELSE_ZERO: lambda body, a, b: body.select(_truth(body, a), b, 0.0),
    ca.OP_NOT: lambda body, a: body.select(_truth(body, a), 0.0, 1.0),
    ca.OP_AND: lambda body, a, b: body.select(
        _truth(body, a), body.select(_truth(body, b), 1.0, 0.0), 0.0
    ),
    ca.OP_OR: lambda body, a, b: body.select(
        _truth(body, a), 1.0, body.select(_truth(body, b), 1.0, 0.0)
    ),
    ca.OP_SIGN: lambda body, a: body.select(
        body.compare("ogt", a, 0.0), 1.0, body.select(body.compare("olt", a, 0.0), -1.0, a)
    ),
}


class Memo:
    """Costly values that one kernel stores, and that its adjoint reads instead of working out.

    Both take its buffer as their last argument, and the inputs that they share come first.
    """

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self.complete = False
        self._numbers: dict[tuple[float, ...], int] = {}

    def number(self, code: int, *operands: float) -> int:
        """Return a number that is the same for the same operation on the same values."""
        key = (code, *(sorted(operands) if code in (ca.OP_ADD, ca.OP_MUL) else operands))
        return self._numbers.setdefault(key, len(self._numbers))


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Outputs as functions of inputs, each a column of expressions.

    Outputs whose positions are in `accumulate` are added to their buffers. In lanes where
    `careful_where` is true, the slower `careful` outputs are used instead.
    """

    inputs: Sequence[Symbolic]
    outputs: Sequence[Symbolic]
    accumulate: Sequence[int] = ()
    careful: Sequence[Symbolic] = ()
    careful_where: Symbolic = None
    memo: Memo | None = None
    # Whether a repeated divisor may be inverted once. 48 / 24 may then fall just short of 2.
    reciprocals: bool = False


def adjoint(
    outputs: Sequence[Symbolic], inputs: Sequence[Symbolic], seeds: Sequence[Symbolic]
) -> list[Symbolic]:
    """Return, for each input, the derivative of the sum of outputs times seeds."""
    flat = ca.jtimes(ca.vertcat(*outputs), ca.vertcat(*inputs), ca.SX(ca.vertcat(*seeds)), True)
    ends = [0]
    for column in inputs:
        ends.append(ends[-1] + column.numel())
    return list(ca.vertsplit(ca.densify(flat), ends))


def compile_kernels(kernels: Mapping[str, Kernel]) -> Compiled:
    return Compiled(assemble(module_text(kernels)))


def module_text(kernels: Mapping[str, Kernel]) -> str:
    """Return the LLVM module that defines the kernels."""
    text = "".join(_kernel_text(name, kernel) for name, kernel in kernels.items())
    for name in _ELEMENTARY.values():
        if f"@vector_{name}(" in text:
            body = Body()
            body.lines.append(f"ret {REAL} {getattr(body, name)('%x')}")
            text += body.definition(f"vector_{name}", f"internal {REAL}", f"{REAL} %x")
    for name in _INTRINSIC.values():
        text += f"declare {REAL} @llvm.{name}.v{LANES}f64({REAL})\n"
    return text


def _kernel_text(name: str, kernel: Kernel) -> str:
    count = len(kernel.inputs) + len(kernel.outputs) + bool(kernel.memo)
    buffers = ", ".join(f"ptr %p{i}" for i in range(count))
    arguments = buffers.replace("ptr", "ptr noalias")
    body = Body(kernel.reciprocals)
    if not kernel.careful:
        _translate(body, kernel, kernel.outputs, None, _MOST_WRITTEN_OUT)
        body.lines.append("ret void")
        return body.definition(name, "void", arguments)

    mask = _translate(body, kernel, kernel.outputs, "quick", _MOST_WRITTEN_OUT)
    packed = body.emit(f"bitcast {MASK} {mask} to i{LANES}")
    needed = body.emit(f"icmp ne i{LANES} {packed}, 0")
    body.lines += [
        f"br i1 {needed}, label %careful, label %done",
        "careful:",
        f"call void @{name}.careful({buffers})",
        "ret void",
        "done:",
        "ret void",
    ]
    other = Body()
    _translate(other, kernel, kernel.careful, "careful", 0)
    other.lines.append("ret void")
    return body.definition(name, "void", arguments) + other.definition(
        f"{name}.careful", "internal void", arguments
    )


def _translate(
    body: Body, kernel: Kernel, outputs: Sequence[Symbolic], lanes: str | None, written_out: int
) -> str:
    """Walk the graph's instructions, and store to the given kind of lanes. Return the mask."""
    # The mask is the first output, so it is known before any store.
    where = kernel.careful_where if lanes else 0
    columns = [ca.densify(ca.SX(column)) for column in (where, *outputs)]
    graph = ca.Function("graph", list(kernel.inputs), columns, {"cse": True})
    codes = [graph.instruction_id(k) for k in range(graph.n_instructions())]
    in_place = sum(code in _ELEMENTARY for code in codes) <= written_out
    work: dict[int, Value] = {}
    # The careful version is seldom run, so it keeps nothing.
    memo = kernel.memo if kernel.memo and lanes != "careful" else Memo()
    keeping, last = memo is kernel.memo, len(kernel.inputs) + len(kernel.outputs)
    numbers: dict[int, int] = {}
    mask = ""
    for k, code in enumerate(codes):
        sources, targets = graph.instruction_input(k), graph.instruction_output(k)
        if code == ca.OP_CONST:
            work[targets[0]] = constant = float(graph.instruction_constant(k))
            numbers[targets[0]] = memo.number(code, constant)
        elif code == ca.OP_INPUT:
            work[targets[0]] = body.load(*sources)
            numbers[targets[0]] = memo.number(code, *sources)
        elif code != ca.OP_OUTPUT:
            numbers[targets[0]] = number = memo.number(code, *(numbers[i] for i in sources))
            if number in memo.rows:
                work[targets[0]] = body.load(last, memo.rows[number])
                continue
            work[targets[0]] = _operation(body, code, [work[i] for i in sources], in_place)
            if keeping and code in _COSTLY and not memo.complete:
                body.store(last, memo.rows.setdefault(number, len(memo.rows)), work[targets[0]])
        elif targets[0] == 0:
            mask = _truth(body, work[sources[0]])
        else:
            output, value = targets[0] - 1, work[sources[0]]
            if output in kernel.accumulate and value == 0.0:
                continue
            place = len(kernel.inputs) + output, targets[1]
            old = body.load(*place)
            new = body.add(old, value) if output in kernel.accumulate else value
            if lanes:
                new = body.select(mask, *((new, old) if lanes == "careful" else (old, new)))
            body.store(*place, new)
    memo.complete = True
    return mask


def _operation(body: Body, code: int, values: list[Value], in_place: bool) -> Value:
    if code in _OPERATIONS:
        return _OPERATIONS[code](body, *values)
    if code in _RELATION:
        return body.select(body.compare(_RELATION[code], *values), 1.0, 0.0)
    if code in _INTRINSIC:
        return body.call(f"llvm.{_INTRINSIC[code]}.v{LANES}f64", *values)
    if code in _ELEMENTARY:
        name = _ELEMENTARY[code]
        return getattr(body, name)(*values) if in_place else body.call(f"vector_{name}", *values)
    if code in (ca.OP_POW, ca.OP_CONSTPOW):
        logarithm = _operation(body, ca.OP_LOG, values[:1], in_place)
        return _operation(body, ca.OP_EXP, [body.multiply(logarithm, values[1])], in_place)
    name = next(name for name in dir(ca) if name.startswith("OP_") and getattr(ca, name) == code)
    raise NotImplementedError(f"kernels cannot hold {name}: write it with exp, log and sqrt")
