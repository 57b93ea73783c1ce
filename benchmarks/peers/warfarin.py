"""Warfarin for array libraries, with no ODE solver.

The turnover equation is linear in its state, so activity is an integral of the inhibition. Fixed
Gauss-Legendre nodes give it to about six digits, far faster than a general solver in these
libraries. This is derived by hand for this model and these sampling times.
"""

import numpy as np

from benchmarks.peers.hierarchy import Workload, combined_error

_EARLY_NODES, _LATER_NODES = 16, 4
# Early nodes are evenly spread in log(time + this), to follow the rise after the lag.
_RISE_H = 0.1


def _unit_nodes(count):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


class Warfarin(Workload):
    name = "warfarin"
    centred = (True, True, False, True, True, False)

    def __init__(self) -> None:
        super().__init__()
        rows = self.table[self.table.EVID == 0]
        self.dose, self.female = self.first.AMT.to_numpy(float), self.first.FEMALE.to_numpy(float)
        self.levels = rows[rows.DVID == 1].sort_values("CENS", kind="stable")
        self.quantified = int((self.levels.CENS == 0).sum())
        self.base = rows[(rows.DVID == 2) & (rows.TIME == 0)]
        self.later = rows[(rows.DVID == 2) & (rows.TIME > 0)]

    def locations(self, mu):
        clearance = mu[0] + mu[4] * self.lwt + mu[6] * self.female
        return [clearance, mu[1] + mu[5] * self.lwt, mu[2], mu[7], mu[8], mu[9]]

    def log_likelihood(self, xp, mu, theta, error):
        lag, ke = xp.exp(mu[3]), xp.exp(theta[0] - theta[1])
        ka, baseline, kout = ke + xp.exp(theta[2]), xp.exp(theta[3]), xp.exp(theta[5])
        height = self.dose * ka * xp.exp(-theta[1] - theta[2])

        who, level, count = self.levels.who.to_numpy(), self.levels.DV.to_numpy(), self.quantified
        since = xp.maximum(self.levels.TIME.to_numpy() - lag, 0.0)
        value = height[who] * (xp.exp(-ke[who] * since) - xp.exp(-ka[who] * since))
        below = (level[count:] - value[count:]) / xp.sqrt(
            (error[0] * value[count:]) ** 2 + error[1] ** 2
        )

        ends, place = np.unique(self.later.TIME, return_inverse=True)
        potency = height * xp.exp(-theta[4])

        def lost(times, weights, end):
            """What the inhibition at each node has taken from the activity by `end`."""
            times, weights, end = times[..., None], weights[..., None], end[..., None]
            drug = potency * (xp.exp(-ke * times) - xp.exp(-ka * times))
            return (weights * xp.exp(kout * (times - end)) * drug / (1 + drug)).sum(axis=-2)

        nodes, weights = _unit_nodes(_EARLY_NODES)
        span = xp.log1p((ends[0] - lag) / _RISE_H)
        stretched = _RISE_H * xp.exp(span * nodes)
        loss = [lost(stretched - _RISE_H, weights * span * stretched, ends[:1] - lag)]
        nodes, weights = _unit_nodes(_LATER_NODES)
        gaps = np.diff(ends)[:, None]
        gains = lost(ends[:-1, None] + gaps * nodes - lag, gaps * weights, ends[1:, None] - lag)
        for step, gap in enumerate(gaps[:, 0]):
            loss.append(loss[-1] * xp.exp(-kout * gap) + gains[step])
        activity = (baseline * (1 - kout * xp.stack(loss))).ravel()
        activity = activity[place * self.subjects + self.later.who.to_numpy()]
        squares = ((self.later.DV.to_numpy() - activity) ** 2).sum()
        squares += ((self.base.DV.to_numpy() - baseline[self.base.who.to_numpy()]) ** 2).sum()
        return (
            combined_error(xp, level[:count], value[:count], error)
            + xp.log_ndtr(below).sum()
            - 0.5 * squares / error[2] ** 2
            - (len(self.base) + len(self.later)) * xp.log(error[2])
        )

    def stan_data(self):
        return {
            "N": self.subjects,
            "dose": self.dose,
            "lwt": self.lwt,
            "female": self.female,
            "M": len(self.levels),
            "Q": self.quantified,
            "who": self.levels.who + 1,
            "time": self.levels.TIME,
            "y": self.levels.DV,
            "B": len(self.base),
            "base_who": self.base.who + 1,
            "base_y": self.base.DV,
            "P": len(self.later),
            "start": np.searchsorted(self.later.who, np.arange(self.subjects + 1)) + 1,
            "pca_time": self.later.TIME,
            "pca_y": self.later.DV,
            "centred": np.array(self.centred, int),
        }
