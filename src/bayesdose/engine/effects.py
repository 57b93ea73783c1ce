"""Where each effect lies in a subject's vector of effects."""

from dataclasses import dataclass

import numpy as np

from bayesdose.arrays import Floats, Ints
from bayesdose.model.definition import Model


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """Subject-level effects first, in the model's order, and then those of each occasion."""

    # Index into the model's effects.
    effect: Ints
    # -1 at subject level, and otherwise 0, 1, ... in order of first appearance.
    occasion: Ints
    names: tuple[str, ...]

    def covariance(self, omega: Floats) -> Floats:
        """Spread covariances of the model's effects, (..., E, E), over this vector."""
        together = self.occasion[:, None] == self.occasion
        return np.asarray(omega[..., self.effect[:, None], self.effect] * together)


class EffectIndex:
    """Maps each row and effect of the model to a place in its subject's vector."""

    def __init__(self, model: Model, subject: Ints, covariates: Floats, subjects: int) -> None:
        self._model = model
        by_column: dict[str | None, list[int]] = {None: []}
        for index, effect in enumerate(model.effects):
            by_column.setdefault(effect.per, []).append(index)
        self._shared = by_column.pop(None)
        self.places = np.empty((len(subject), len(model.effects)), np.int64)
        self.places[:, self._shared] = np.arange(len(self._shared))
        self.widths = np.full(subjects, len(self._shared))
        self._occasions: list[tuple[list[int], Ints]] = []
        names = [covariate.name for covariate in model.covariates]
        for name, members in by_column.items():
            occasion, counts = _occasions(subject, covariates[:, names.index(str(name))], subjects)
            first = self.widths[subject] + occasion * len(members)
            self.places[:, members] = first[:, None] + np.arange(len(members))
            self.widths += counts * len(members)
            self._occasions.append((members, counts))

    def layout(self, subject: int) -> Layout:
        pairs = [(effect, -1) for effect in self._shared]
        for members, counts in self._occasions:
            pairs += [(effect, i) for i in range(counts[subject]) for effect in members]
        names = [effect.name for effect in self._model.effects]
        return Layout(
            effect=np.array([effect for effect, _ in pairs], np.int64),
            occasion=np.array([occasion for _, occasion in pairs], np.int64),
            names=tuple(names[e] if i < 0 else f"{names[e]}[{i + 1}]" for e, i in pairs),
        )

    def draw(self, subjects: Ints, root: Floats, rng: np.random.Generator) -> Floats:
        effects = np.zeros((len(subjects), self.widths.max()))
        first = np.zeros(len(subjects), np.int64)
        for members, counts in [(self._shared, np.ones_like(self.widths)), *self._occasions]:
            # Effects that vary differently are uncorrelated, so the root has the same blocks.
            block = root[..., members, :][..., members]
            noise = rng.standard_normal((len(subjects), counts[subjects].max(), len(members)))
            drawn = (noise @ block.mT).reshape(len(subjects), -1)
            sizes = counts[subjects] * len(members)
            case, place = np.nonzero(np.arange(drawn.shape[1]) < sizes[:, None])
            effects[case, first[case] + place] = drawn[case, place]
            first += sizes
        return effects


def _occasions(subject: Ints, labels: Floats, subjects: int) -> tuple[Ints, Ints]:
    """Return each row's occasion, and each subject's number of them. A label may come back."""
    distinct, code = np.unique(labels, return_inverse=True)
    pairs = subject * len(distinct) + code
    _, first_row, pair = np.unique(pairs, return_index=True, return_inverse=True)
    counts = np.bincount(subject[first_row], minlength=subjects)
    rank = np.argsort(np.argsort(first_row))
    return rank[pair] - (np.cumsum(counts) - counts)[subject], counts
