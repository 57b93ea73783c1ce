"""`bayesdose forecast`: each subject's posterior, from a model and an event table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bayesdose.cli.shell.options import EventsArgument, Json, ModelArgument, PriorStrength, Seed
from bayesdose.cli.shell.output import NO_ANSWER, print_findings, print_json, print_table, progress
from bayesdose.defaults import SEED
from bayesdose.errors import InputError

if TYPE_CHECKING:
    from bayesdose.api.forecast import Forecast
    from bayesdose.summary import Summary


def forecast(
    model: ModelArgument,
    events: EventsArgument,
    also: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL", help="Another model to average with. May be repeated."),
    ] = None,
    select: Annotated[
        bool, typer.Option("--select", help="Use each subject's best model, not the average.")
    ] = False,
    prior_strength: PriorStrength = "standard",
    influence: Annotated[
        bool, typer.Option("--influence", help="Show what each level does to the estimate.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a subject's plot: PNG, SVG or PDF.")
    ] = None,
    subject: Annotated[
        str | None, typer.Option(metavar="ID", help="The subject to plot, if there are several.")
    ] = None,
    draws: Annotated[int, typer.Option(metavar="N", help="The fewest effective draws.")] = 2000,
    workers: Annotated[
        str | None,
        typer.Option(
            metavar="N or ADDRESS", help="Processes (default: all cores), or Dask's address."
        ),
    ] = None,
    as_json: Json = False,
    seed: Seed = SEED,
) -> None:
    """Estimate each subject's parameters from their levels, and predict their other rows."""
    from bayesdose.api import forecast as api

    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError("--plot", f"{plot.name!r} is not an image", "End it in .png, .svg or .pdf")
    if subject is not None and not plot:
        raise InputError("--subject", "it chooses whom to plot", "Add --plot FILE, or leave it out")
    with progress("Subjects") as update:
        result = api.forecast(
            [model, *(also or ())],
            events,
            prior_strength=prior_strength,
            select=select,
            influence=influence,
            draws=draws,
            seed=seed,
            workers=workers,
            progress=update,
        )
    if plot:
        _save(result, subject, plot)
    if as_json:
        print_json(result.to_dict())
    else:
        _print(result)
    if not result.answered:
        raise typer.Exit(NO_ANSWER)


def _save(result: "Forecast", subject: str | None, path: Path) -> None:
    if subject is None and len(result) > 1:
        remedy = f"Choose one, as with --subject {result.subjects[0].id}"
        raise InputError("--plot", "the table has several subjects", remedy)
    figure = result.plot(subject)
    try:
        figure.savefig(path, dpi=144)
    except OSError as error:
        problem = f"it cannot be written ({error.strerror})"
        raise InputError(str(path), problem, "Choose another place") from None


def _print(result: "Forecast") -> None:
    from bayesdose.reports.forecast import subject_findings

    subjects, settings = [each for each in result if each.answered], result.settings
    names = list(dict.fromkeys(name for each in subjects for name in each.parameters))
    columns = {
        "ID": [each.id for each in subjects],
        "Levels": [each.levels for each in subjects],
        **{name: [_interval(each.parameters[name]) for each in subjects] for name in names},
        "Conflict p": [f"{each.conflict.p_value:.2g}" for each in subjects if each.conflict],
    }
    if settings.strength.name != "standard":
        columns["λ"] = [f"{each.prior_power:.2f}" for each in subjects]
    _table(
        "Parameters at the last row: median (90% interval)",
        list(columns),
        list(zip(*columns.values(), strict=True)),
    )
    if len(settings.models) > 1:
        weights = [(each.id, *(f"{m.weight:.2f}" for m in each.models)) for each in subjects]
        _table("Weights of the models", ["ID", *(m.name for m in settings.models)], weights)
    _table(
        "Predictions where there is no level: median (90% interval)",
        ["ID", "Time", "Output", "True value", "A new level"],
        [
            (each.id, f"{row.time:g}", row.output, _interval(row.curve), _interval(row.level))
            for each in subjects
            for row in each.predictions
            if row.observed is None
        ],
    )
    _table(
        "What the other levels expect of each, and how it changes each median",
        ["ID", "Time", "Level", "Expected", "p", "Shift (SD)", *names],
        [
            (
                *(each.id, f"{level.time:g}", level.observed, _interval(level.expected)),
                *(f"{level.tail_probability:.2g}", f"{level.shift:.2f}"),
                *(f"{level.change[n] - 1:+.0%}" if n in level.change else None for n in names),
            )
            for each in subjects
            for level in each.influence or ()
        ],
    )
    print_findings([*result.findings, *subject_findings(result)])


def _table(title: str, header: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_table(header, rows, title)


def _interval(summary: "Summary") -> str:
    median, low, high = (
        f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
        for value in (summary.q50, summary.q05, summary.q95)
    )
    return median if summary.q05 == summary.q95 else f"{median} ({low} to {high})"


COMMANDS = [forecast]
