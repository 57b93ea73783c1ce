"""The kernels of one model: what happens once per block, once per slot and once per level."""

from dataclasses import replace

import casadi as ca

from bayesdose.engine import densities, rows, step_control, steppers
from bayesdose.engine.equations import Equations, Held, column, entries
from bayesdose.engine.kernels import Kernel, Memo, Symbolic, adjoint, module_text
from bayesdose.engine.linear import Compartments, ExactSolution
from bayesdose.engine.structure import Needs, dosed_states, route_expressions
from bayesdose.model.definition import Model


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
    memo = Memo()
    kernels["prepare"] = Kernel(inputs=equations.inputs, outputs=[values], memo=memo)
    kernels["prepare_adjoint"] = Kernel(
        inputs=[*equations.inputs, seeds],
        outputs=adjoint([values[rows.INITIAL :]], equations.inputs[:2], [seeds[rows.INITIAL :]]),
        accumulate=(0, 1),
        memo=memo,
    )
    text = module_text(kernels)
    return text, places | {
        "block_memo_rows": len(memo.rows),
        "slot_memo_rows": len(motion.memo.rows),
    }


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
        self.memo = Memo()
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
            span = self._slot[rows.SPAN]
            ends = [self._exact(span, careful) + self._boluses for careful in self._ways()]
            return {
                "advance": replace(self._kernel([], [[e] for e in ends], span), memo=self.memo),
                "advance_adjoint": replace(self._adjoint(ends, span), memo=self.memo),
            }

        equations, states = self._equations, entries(self._equations.states)
        changes = [equations.of(change) for change in self._model.odes.values()]
        if self._compartments and not self._exact_count:
            linear = states[: len(self._model.linear_states)]
            changes = self._compartments.derivative(linear) + changes
        self._changes = self._held.lift(column(changes)) + self._rates[self._exact_count :]
        return {
            **self._step_kernels("step", rows.EXPLICIT, steppers.explicit),
            **self._step_kernels("stiff_step", rows.STIFF, steppers.stiff),
        }

    def _ways(self) -> tuple[bool, ...]:
        return (False, True) if self._solution and self._solution.gaps.reciprocal else (False,)

    def _exact(self, span: Symbolic, careful: bool, power: int = 1) -> Symbolic:
        amounts, rates = (v[: self._exact_count, 0] for v in (self._equations.states, self._rates))
        if not self._solution or not power:
            return amounts
        return self._solution.advance(amounts, rates, span, careful, power)

    def _step(self, method: steppers.Method, careful: bool) -> tuple[Symbolic, steppers.Step]:
        """Return every state after a step of the slot's span, and the method's own result."""
        equations, slot, span = self._equations, self._slot, self._slot[rows.SPAN]
        variables = ca.vertcat(equations.time, equations.states)

        def exact(fraction: Symbolic) -> Symbolic:
            # Most stages fall on tenths of the step.
            if isinstance(fraction, int | float) and round(10.0 * fraction, 9).is_integer():
                return self._exact(0.1 * span, careful, round(10 * fraction))
            return self._exact(fraction * span, careful)

        def derivative(fraction: Symbolic, state: Symbolic) -> Symbolic:
            time = slot[rows.TIME] + slot[rows.TICK] * fraction * span
            return ca.substitute(self._changes, variables, ca.vertcat(time, exact(fraction), state))

        step = method(derivative, equations.states[self._exact_count :], span)
        return ca.vertcat(exact(1), step.state), step

    def _step_kernels(self, name: str, phase: int, method: steppers.Method) -> dict[str, Kernel]:
        """The forward kernel also chooses the step, judges it, and gives its entry for the tape."""
        states, slot = self._equations.states, self._slot
        control = ca.SX.sym("control", rows.PEAKS + states.numel())
        attempt = step_control.next_attempt(slot, control, len(dosed_states(self._model)))
        ends, versions = [], []
        for careful in self._ways():
            after, step = self._step(method, careful)
            ends.append(after + self._boluses)
            parts = [after, ends[-1], step.error, step.stiffness, step.instability]
            after, end, error, stiffness, instability = ca.substitute(
                parts, [slot], [attempt.inputs]
            )
            step = step._replace(error=error, stiffness=stiffness, instability=instability)
            stands, new = step_control.judge(phase, states, after, step, attempt, control)
            # On the way back, a step that did not stand is one of no length.
            taken = ca.SX(attempt.inputs)
            taken[rows.SPAN] = ca.if_else(stands, taken[rows.SPAN], 0)
            entry = ca.vertcat(taken, stands * attempt.ends, stands * phase)
            versions.append([ca.if_else(stands, end, states), new, entry])
        return {
            name: self._kernel([control], versions, 0.2 * attempt.inputs[rows.SPAN]),
            f"{name}_adjoint": self._adjoint(ends, 0.2 * slot[rows.SPAN]),
        }

    def _adjoint(self, ends: list[Symbolic], shortest: Symbolic) -> Kernel:
        seeds = ca.SX.sym("seeds", len(self._model.states))
        inputs = [self._equations.states, column(self._held.symbols), self._slot]
        if not route_expressions(self._model):
            inputs[2] = ca.SX(0, 1)
        versions = [adjoint([end], inputs, [seeds]) for end in ends]
        return self._kernel([seeds], versions, shortest, accumulate=(0, 1))

    def _kernel(
        self,
        extra: list[Symbolic],
        versions: list[list[Symbolic]],
        shortest: Symbolic,
        accumulate: tuple[int, ...] = (),
    ) -> Kernel:
        """Take quick outputs and, if any, careful ones, for spans down to `shortest`."""
        return Kernel(
            inputs=[self._equations.states, column(self._held.symbols), self._slot, *extra],
            outputs=versions[0],
            accumulate=accumulate,
            reciprocals=True,
            careful=versions[1] if len(versions) > 1 else (),
            careful_where=self._solution and self._solution.gaps.crowded(shortest),
        )
