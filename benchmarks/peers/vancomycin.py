"""Sparse vancomycin for array libraries, in closed form and with no padding.

A *block* is a stretch of one subject's time with one creatinine clearance. Eigenvalues are found
once for each block and its infusions are superposed, so only the blocks need a recurrence.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from benchmarks.peers.hierarchy import Workload, combined_error


class Vancomycin(Workload):
    name = "sparse-vancomycin"
    centred = (False, False, False)

    @cached_property
    def segments(self) -> pd.DataFrame:
        """Stretches of constant rate and covariate, up to each last level. `y` is at the end."""
        found = []
        for who, rows in self.table.groupby("who"):
            doses, levels = rows[rows.EVID == 1], rows[rows.EVID == 0]
            begins, stops = doses.TIME.to_numpy(), (doses.TIME + doses.AMT / doses.RATE).to_numpy()
            time, lcr = rows.TIME.to_numpy(), np.log(rows.CRCL.to_numpy() / 100)
            measured = dict(zip(levels.TIME, levels.DV, strict=True))
            assert len(measured) == len(levels)
            cuts = np.union1d(time, stops)
            for begin, end in pairwise(cuts[cuts <= levels.TIME.max()]):
                rate = doses.RATE.to_numpy() @ ((begins <= begin) & (begin < stops))
                held = lcr[np.searchsorted(time, begin, "right") - 1]
                found.append((who, begin, end, rate, held, measured.get(end, np.nan)))
        table = pd.DataFrame(found, columns=["who", "begin", "end", "rate", "lcr", "y"])
        table["fresh"] = (table.who.diff() != 0) | (table.lcr.diff() != 0)
        return table

    @cached_property
    def layout(self):
        """Blocks are in order of step, and within a step the longest histories come first."""
        segments = self.segments.assign(block=self.segments.fresh.cumsum())
        blocks = segments.groupby("block").agg(
            who=("who", "first"), lcr=("lcr", "first"), begin=("begin", "min"), end=("end", "max")
        )
        blocks["step"] = blocks.groupby("who").cumcount()
        blocks["steps"] = blocks.groupby("who").step.transform("size")
        blocks = blocks.sort_values(["step", "steps", "who"], ascending=[True, False, True])
        blocks["place"] = np.arange(len(blocks))
        levels = segments[segments.y.notna()]
        # The state is wanted at the end of each block that another follows, and at each level.
        passing = blocks[blocks.step + 1 < blocks.steps].reset_index()
        wanted = pd.concat([passing, levels], ignore_index=True)[["block", "end"]]
        wanted["place"] = blocks.place[wanted.block].to_numpy()
        wanted["since"] = wanted.end - blocks.begin[wanted.block].to_numpy()
        infusions = segments.loc[segments.rate > 0, ["block", "begin", "end", "rate"]]
        pairs = wanted.reset_index().merge(infusions, on="block", suffixes=("_wanted", ""))
        return blocks, wanted, pairs[pairs.end <= pairs.end_wanted], levels

    def locations(self, mu):
        return [mu[0], mu[1] + self.lwt, mu[2]]

    def log_likelihood(self, xp, mu, theta, error):
        blocks, wanted, pairs, levels = self.layout
        who, counts = blocks.who.to_numpy(), np.bincount(blocks.step).tolist()
        k10 = xp.exp((theta[0] - theta[1])[who] + mu[4] * blocks.lcr.to_numpy())
        k12, k21 = xp.exp(mu[3] - theta[1])[who], xp.exp(mu[3] - theta[2])[who]
        gap = xp.sqrt((k10 + k12 - k21) ** 2 + 4 * k12 * k21)
        fast = 0.5 * (k10 + k12 + k21 + gap)
        slow = k10 * k21 / fast

        place, paired = wanted.place.to_numpy(), pairs.place.to_numpy()
        on, off = ((pairs.end_wanted - pairs[edge]).to_numpy() for edge in ("begin", "end"))

        def mode(rate, share):
            """Return the mode's decay up to each wanted time, and what the infusions add."""
            each = pairs.rate.to_numpy() * (
                xp.exp(-rate[paired] * off) - xp.exp(-rate[paired] * on)
            )
            added = xp.sum_by(each, pairs["index"].to_numpy(), len(wanted))
            return xp.exp(-rate[place] * wanted.since.to_numpy()), (share / rate)[place] * added

        share, back = (fast - k21) / gap, k21 / gap
        (decay_1, added_1), (decay_2, added_2) = mode(fast, share), mode(slow, 1 - share)
        out_1, out_2 = k12 / (k21 - fast), k12 / (k21 - slow)
        # The central amount at each block's start, split into its fast and slow modes.
        first, second = [xp.zeros(counts[0])], [xp.zeros(counts[0])]
        edges = np.cumsum([0, *counts]).tolist()
        for step, count in enumerate(counts[1:]):
            old, new = slice(edges[step], edges[step] + count), slice(*edges[step + 1 : step + 3])
            end = slice(new.start - counts[0], new.stop - counts[0])
            one = first[-1][:count] * decay_1[end] + added_1[end]
            two = second[-1][:count] * decay_2[end] + added_2[end]
            first.append(
                share[new] * (one + two) - back[new] * (out_1[old] * one + out_2[old] * two)
            )
            second.append(one + two - first[-1])
        at = slice(len(wanted) - len(levels), None)
        central = xp.concatenate(first)[place[at]] * decay_1[at] + added_1[at]
        central += xp.concatenate(second)[place[at]] * decay_2[at] + added_2[at]
        value = central * xp.exp(-theta[1])[levels.who.to_numpy()]
        return combined_error(xp, levels.y.to_numpy(), value, error)

    def stan_data(self):
        segments, measured = self.segments, self.segments.y.notna()
        return {
            "N": self.subjects,
            "S": len(segments),
            "M": int(measured.sum()),
            "start": np.searchsorted(segments.who, np.arange(self.subjects + 1)) + 1,
            "dt": segments.end - segments.begin,
            "rate": segments.rate,
            "lcr": segments.lcr,
            "fresh": segments.fresh.astype(int),
            "obs": measured.cumsum() * measured,
            "y": segments.y[measured],
            "lwt": self.lwt,
        }
