"""The kernels of one model: what happens once per block, once per slot and once per level."""

import casadi as ca

from bayesdose.engine import densities, rows, steppers
from bayesdose.engine.equations import Equations, Held, column, entries
from bayesdose.engine.kernels import Kernel, Symbolic, adjoint, module_text
from bayesdose.engine.linear import Compartments, ExactSolution
from bayesdose.engine.structure import Needs, dosed_states, route_expressions
from bayesdose.model.definition import Model

# A state's error is measured against its size, plus these shares of the most that it has been,
# and of the most that any state has been. Without them, a state near zero would stall the solver.
_OWN_FLOOR = 1e-3
_COMMON_FLOOR = 1e-9


def build(model: Model, needs: Needs) -> tuple[str, dict[str, int]]:
    """Return the LLVM text of the kernels, and where the held values lie."""
    equations = Equations(model, needs.sloped)
    held = Held(equations.inputs)
    motion = _Motion(model, needs, equations, held)
    held.add(motion.possible)
    held.add(0)
    for state in model.states:
        held.add(equations.at_start(equations.of(model.initial.get(state))))

    places = {"held_routes": len(held.values)}
    for route in model.routes if route_expressions(model) else ():
        lag, fraction = equations.of(route.lag), equations.of(route.fraction, 1.0)
        for value in (lag, fraction, equations.of(route.duration), equations.of(route.rate)):
            held.add(equations.at_start(value))

    places["held_observed"] = len(held.values)
    kernels = _observation_kernels(model, needs, equations, held)
    places["observed_rows"] = len(held.values) - places["held_observed"]
    kernels |= motion.kernels()
    held.values[rows.FIRST_STEP] = motion.first_step
    places["held_rows"] = len(held.values)

    values, seeds = column(held.values), ca.SX.sym("seeds", len(held.values))
    kernels["prepare"] = Kernel(inputs=equations.inputs, outputs=[values])
    kernels["prepare_adjoint"] = Kernel(
        inputs=[*equations.inputs, seeds],
        outputs=adjoint([values[rows.INITIAL :]], equations.inputs[:2], [seeds[rows.INITIAL :]]),
        accumulate=(0,),
    )
    return module_text(kernels), places


def _observation_kernels(
    model: Model, needs: Needs, equations: Equations, held: Held
) -> dict[str, Kernel]:
    facts = ca.SX.sym("facts", rows.FACT_ROWS)
    results = {}
    for index, output in enumerate(model.outputs):
        value = equations.of(output.value)
        scale, df, density = ca.SX(0), ca.SX(ca.inf), ca.SX(0)
        if error := output.error:
            scale = ca.fabs(equations.of(error.scale, extra={"value": value}))
            df = equations.of(error.df, ca.inf, {"value": value})
            arguments = (error.family, facts[rows.LEVEL], value, scale, df)
            density = densities.log_density(*arguments)
            if index in needs.censored:
                tail = densities.log_tail(*arguments, facts[rows.CENSOR])
                results[index, rows.CENSORED] = [value, scale, df, tail]
        results[index, rows.MEASURED] = [value, scale, df, density]

    first = len(held.symbols)
    flat = column([entry for result in results.values() for entry in result])
    flat = held.lift(ca.substitute(flat, equations.time, facts[rows.OBSERVED_TIME]))
    inputs = [equations.states, column(held.symbols[first:]), facts]
    kernels = {}
    for (index, channel), result in zip(results, ca.vertsplit(flat, rows.RESULT_ROWS), strict=True):
        outputs = {
            rows.PREDICT: [result, ca.SX(0, 1), ca.SX(0, 1)],
            rows.FIT: [result, *adjoint([result[rows.LOG_DENSITY]], inputs[:2], [1])],
        }
        if channel == rows.MEASURED:
            kernels[f"value_{index}"] = Kernel(inputs=inputs, outputs=[result[rows.VALUE]])
            slopes = adjoint([result[rows.VALUE]], inputs[:2], [1])
            outputs[rows.SENSITIVITY] = [result[rows.VALUE], *slopes]
        for purpose, chosen in outputs.items():
            kernels[f"observe_{index}_{channel}_{purpose}"] = Kernel(inputs=inputs, outputs=chosen)
    return kernels


class _Motion:
    """How the states change over a slot: exactly where that is possible, and else by ODE steps."""

    def __init__(self, model: Model, needs: Needs, equations: Equations, held: Held) -> None:
        self._model, self._equations, self._held = model, equations, held
        dosed = dosed_states(model)
        self._slot = ca.SX.sym("slot", rows.RATES + 2 * len(dosed))
        self._rates = ca.SX.zeros(len(model.states))
        self._boluses = ca.SX.zeros(len(model.states))
        for position, state in enumerate(dosed, rows.RATES):
            self._rates[state] = self._slot[position] if state in needs.infused else 0
            self._boluses[state] = self._slot[position + len(dosed)]

        kinetics = {key: equations.of(value) for key, value in model.kinetics.items()}
        self._compartments = Compartments(kinetics) if kinetics else None
        self._exact_count = len(model.linear_states)
        if equations.varies(column(list(kinetics.values()))):
            self._exact_count = 0
        self._infused = any(state < self._exact_count for state in needs.infused)
        self.possible = self.first_step = ca.SX(1)
        if self._compartments:
            initial = column([equations.of(model.initial.get(state)) for state in model.states])
            possible = ca.substitute(self._compartments.possible(), equations.states, initial)
            self.possible = equations.at_start(possible)

    def kernels(self) -> dict[str, Kernel]:
        self._solution, self.first_step = None, ca.SX(ca.inf)
        if self._compartments and self._exact_count:
            self._solution = ExactSolution(self._compartments, self._infused, self._held)
            self.first_step = 1 / self._solution.fastest_rate
        if self._exact_count == len(self._model.states):
            versions = [[self._exact(self._slot[rows.SPAN], careful)] for careful in self._ways()]
            return self._with_adjoint("advance", versions, [], 1.0)

        equations, states = self._equations, entries(self._equations.states)
        changes = [equations.of(change) for change in self._model.odes.values()]
        if self._compartments and not self._exact_count:
            linear = states[: len(self._model.linear_states)]
            changes = self._compartments.derivative(linear) + changes
        self._changes = self._held.lift(column(changes)) + self._rates[self._exact_count :]
        control = ca.SX.sym("control", 1 + len(states))
        kernels: dict[str, Kernel] = {}
        for name, method in (("step", steppers.explicit), ("stiff_step", steppers.stiff)):
            versions = [self._step(method, control, careful) for careful in self._ways()]
            kernels |= self._with_adjoint(name, versions, [control], 0.2)
        return kernels

    def _ways(self) -> tuple[bool, ...]:
        return (False, True) if self._solution and self._solution.gaps.reciprocal else (False,)

    def _exact(self, span: Symbolic, careful: bool) -> Symbolic:
        count = self._exact_count
        if not self._solution:
            return ca.SX(0, 1)
        amounts = self._equations.states[:count]
        if span.is_zero():
            return amounts
        return self._solution.advance(amounts, self._rates[:count], span, careful)

    def _step(self, method: steppers.Method, control: Symbolic, careful: bool) -> list[Symbolic]:
        """`control` holds the tolerance, and the largest size that each state has reached."""
        equations, slot, count = self._equations, self._slot, self._exact_count
        variables = ca.vertcat(equations.time, equations.states)

        def derivative(elapsed: Symbolic, state: Symbolic) -> Symbolic:
            time = slot[rows.TIME] + slot[rows.TICK] * elapsed
            values = ca.vertcat(time, self._exact(elapsed, careful), state)
            return ca.substitute(self._changes, variables, values)

        step = method(derivative, equations.states[count:], slot[rows.SPAN])
        after = ca.vertcat(self._exact(slot[rows.SPAN], careful), step.state)
        size = ca.fmax(ca.fabs(equations.states), ca.fabs(after))
        peaks = ca.fmax(control[1:], size)
        scale = size + _OWN_FLOOR * peaks + (_COMMON_FLOOR * ca.mmax(peaks) + 1e-290)
        ratio = ca.fmax(ca.mmax(ca.fabs(step.error) / scale[count:]) / control[0], step.instability)
        factor = 0.9 * ca.exp(ca.log(ratio + 1e-10) * (-1 / step.order))
        return [after, ca.vertcat(ratio, factor, step.stiffness)]

    def _with_adjoint(
        self, name: str, versions: list[list[Symbolic]], extra: list[Symbolic], shortest: float
    ) -> dict[str, Kernel]:
        """Make a kernel from its quick and, if any, careful outputs, with its adjoint."""
        inputs = [self._equations.states, column(self._held.symbols), self._slot]
        seeds = ca.SX.sym("seeds", len(self._model.states))
        moving = bool(route_expressions(self._model))
        forward = [[state + self._boluses, *rest] for state, *rest in versions]
        backward = [
            adjoint(outputs[:1], inputs, [seeds])
            if moving
            else [*adjoint(outputs[:1], inputs[:2], [seeds]), ca.SX(0, 1)]
            for outputs in forward
        ]
        crowded = self._solution and self._solution.gaps.crowded(shortest * self._slot[rows.SPAN])
        return {
            kernel_name: Kernel(
                inputs=[*inputs, *more],
                outputs=outputs[0],
                accumulate=accumulate,
                careful=outputs[1] if len(outputs) > 1 else (),
                careful_where=crowded,
            )
            for kernel_name, more, outputs, accumulate in (
                (name, extra, forward, ()),
                (f"{name}_adjoint", [seeds], backward, (0, 1)),
            )
        }
