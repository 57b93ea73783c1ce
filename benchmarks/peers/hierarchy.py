"""A workload's priors and effects, in the coordinates that every peer samples.

In order: the structural values, log SDs, three partial correlations, each subject's effects, and
the logs of the error's parameters. These are Stan's own unconstrained coordinates.
`xp` is NumPy, JAX's NumPy or PyTensor's tensor module.
"""

import numpy as np
import pandas as pd

from bayesdose import load_model, read_events
from bayesdose.engine.simulator import Simulator
from bayesdose.model.definition import PopulationDraws
from bayesdose.population.result import named_draws
from benchmarks.harness import DATA


class Workload:
    name: str
    # For each effect: whether the subject's own log parameter is sampled, and not its z-score.
    centred: tuple[bool, ...]

    def __init__(self) -> None:
        self.model_file, self.table_file = (DATA / f"{self.name}.{end}" for end in ("toml", "csv"))
        self.model = load_model(self.model_file)
        self.events = read_events(self.table_file, self.model)
        self.table = pd.read_csv(self.table_file, na_values=".")
        self.table["who"] = pd.factorize(self.table.ID)[0]
        self.first = self.table.groupby("who").first()
        self.subjects = len(self.first)
        self.lwt = np.log(self.first.WT.to_numpy() / 70)
        self.error = [p for p in self.model.population if p.prior.family == "halfnormal"]
        self.structural = [p for p in self.model.population if p not in self.error]
        sizes = [len(self.structural), len(self.centred), 3, self.subjects * len(self.centred)]
        self.ends = np.cumsum(sizes).tolist()
        self.size = self.ends[-1] + len(self.error)
        self.lkj = self.model.correlations[0].prior.arguments["eta"]
        self.logged = np.array([p.prior.family == "lognormal" for p in self.structural])
        given = [p.prior.arguments for p in self.structural]
        self.mu_mean = np.array([a["mean"] if "mean" in a else np.log(a["median"]) for a in given])
        self.mu_sd = np.array([a["sd"] for a in given])
        self.sd_scale = np.array([e.prior.arguments["sd"] for e in self.model.effects])
        self.error_scale = np.array([p.prior.arguments["sd"] for p in self.error])

    def locations(self, mu):
        """Return the typical log parameter that each effect is added to."""
        raise NotImplementedError

    def log_likelihood(self, xp, mu, theta, error):
        """`theta` holds a vector of the subjects' log parameters for each effect."""
        raise NotImplementedError

    def stan_data(self) -> dict[str, object]:
        raise NotImplementedError

    def unpack(self, xp, x):
        """Return mu, theta, the error's parameters, and the log prior with its Jacobian."""
        mu, log_sd, angles, own, log_error = xp.split(x, self.ends)
        sd, error, partial = xp.exp(log_sd), xp.exp(log_error), xp.tanh(angles)
        prior = (
            -0.5 * (((mu - self.mu_mean) / self.mu_sd) ** 2).sum()
            + (log_sd - 0.5 * (sd / self.sd_scale) ** 2).sum()
            + (log_error - 0.5 * (error / self.error_scale) ** 2).sum()
            + ((self.lkj + np.array([0.5, 0.5, 0])) * xp.log1p(-(partial**2))).sum()
        )
        own, theta, scores = own.reshape(self.subjects, -1), [], []
        for k, (mean, row) in enumerate(
            zip(self.locations(mu), root(xp, sd, partial), strict=True)
        ):
            mean = mean + sum(entry * score for entry, score in zip(row[:-1], scores, strict=False))
            scores.append((own[:, k] - mean) / row[-1] if self.centred[k] else own[:, k])
            theta.append(own[:, k] if self.centred[k] else mean + row[-1] * own[:, k])
            prior -= 0.5 * (scores[k] ** 2).sum()
            if self.centred[k]:
                prior -= self.subjects * xp.log(row[-1])
        return mu, theta, error, prior

    def log_density(self, xp, x):
        mu, theta, error, prior = self.unpack(xp, x)
        return prior + self.log_likelihood(xp, mu, theta, error)

    def point(self, effects):
        """Return the point with the model file's values, no correlation, and these effects."""
        mu = np.array([p.value for p in self.structural], float)
        mu[self.logged] = np.log(mu[self.logged])
        sd = np.array([effect.sd for effect in self.model.effects])
        typical = np.column_stack([each + np.zeros(self.subjects) for each in self.locations(mu)])
        own = np.where(self.centred, typical + effects, effects / sd)
        error = np.log([p.value for p in self.error])
        return np.concatenate([mu, np.log(sd), np.zeros(3), own.ravel(), error])

    def start(self, rng):
        """A peer is given starts close to the model file's values, clear of any false mode."""
        sd = np.array([effect.sd for effect in self.model.effects])
        effects = 0.5 * sd * rng.standard_normal((self.subjects, len(sd)))
        return self.point(effects) + 0.02 * rng.standard_normal(self.size)

    def values(self, mu, error):
        return np.concatenate([np.where(self.logged, np.exp(mu), mu), error], axis=-1)

    def named(self, mu, sd, partial, error):
        """Name (chain, draw, ...) arrays as `bayesdose fit` does."""
        lower = np.zeros((*sd.shape, sd.shape[-1]))
        for k, row in enumerate(root(np, np.moveaxis(sd, -1, 0), np.moveaxis(partial, -1, 0))):
            lower[..., k, k + 1 - len(row) : k + 1] = np.stack(row, axis=-1)
        covariance = np.concatenate(lower @ lower.mT)
        draws = PopulationDraws(
            values=np.concatenate(self.values(mu, error)), covariance=covariance
        )
        return {k: v.reshape(len(mu), -1) for k, v in named_draws(self.model, draws).items()}

    def check(self, peer: str, log_densities, rng) -> None:
        """Assert that a peer's density is bayesdose's likelihood times the prior, up to a factor.

        `log_densities` takes points as rows.
        """
        simulator = Simulator(self.model, self.events, 1e-10)
        points, expected = np.array([self.start(rng) for _ in range(6)]), []
        for x in points:
            mu, theta, error, prior = self.unpack(np, x)
            effects = np.column_stack(
                [t - m for t, m in zip(theta, self.locations(mu), strict=True)]
            )
            ours = simulator.log_likelihood(range(self.subjects), self.values(mu, error), effects)
            expected.append(prior + ours.value.sum())
        gap = np.ptp(np.asarray(log_densities(points)) - expected)
        limit = (1e-5 if self.model.odes else 1e-10) * np.abs(expected).max()
        assert gap < limit, f"{peer} has another density for {self.name}: it is off by {gap:.2g}"
        print(
            f"{peer} has the same log density: within {gap:.1g}, over {np.ptp(expected):.0f} units"
        )


def root(xp, sd, partial):
    """Return the rows of the covariance's lower root. Effects past the third stand alone."""
    rest = xp.sqrt(1 - partial**2)
    return [
        [sd[0]],
        [sd[1] * partial[0], sd[1] * rest[0]],
        [sd[2] * partial[1], sd[2] * rest[1] * partial[2], sd[2] * rest[1] * rest[2]],
        *([sd[k]] for k in range(3, len(sd))),
    ]


def combined_error(xp, level, value, error):
    variance = (error[0] * value) ** 2 + error[1] ** 2
    return -0.5 * ((level - value) ** 2 / variance + xp.log(variance)).sum()
