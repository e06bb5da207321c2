"""Which branches the model must read, and which provably cannot matter.

A branch that is not read can add no more than its own mass to any option that it leads to. So
branches are skipped only while, for every option and setting, their masses add up to at most
`TOLERANCE` times what the option has already been found to have.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lmchoice.answers.branches import Branch
from lmchoice.answers.metrics import Floats

TOLERANCE = 1e-4

# These three only plan the work. The result is within the tolerance whatever they are.
_HEADROOM = 0.7  # of the tolerance; the rest is left for what a round's branches lead to
_COMPLETING = 0.3  # a guess at the share of a branch that ends as an answer
_LEADING = 0.05, 0.02  # from these shares of an option, a tree or a chain is read whole at once


class Frontier:
    """The branches that have a known mass and have not been read."""

    def __init__(self, settings: int) -> None:
        self._parents: list[Branch] = []
        self._new: list[Floats] = []
        self._masses = np.empty((0, settings))  # [branches, settings]
        self._origins = np.empty((2, 0), dtype=np.int64)  # a parent, and a place in its fork
        self._pairs = np.empty((2, 0), dtype=np.int64)  # a branch, and an option that it leads to

    def add(self, parent: Branch, masses: Floats) -> None:
        """`masses` is [onward tokens, settings], with zeros for those that are read already."""
        self._parents.append(parent)
        self._new.append(masses)

    def take(self, joint: Floats) -> Iterator[tuple[Branch, Floats, bool]]:
        """Those to read next, each with its mass, and whether to read all its spellings with it.

        `joint` is [options, settings], as found so far. There are none once it is within tolerance.
        """
        self._absorb()
        branches, options = self._pairs
        masses = self._masses[branches]
        if not _too_heavy(masses, joint, options).any():
            return
        evenly = masses / np.bincount(branches)[branches, None]
        expected = joint.copy()
        np.add.at(expected, options, _COMPLETING * evenly)
        heavy = _too_heavy(masses, _HEADROOM * expected, options)
        if not heavy.any():
            heavy = _too_heavy(masses, _HEADROOM * joint, options)
        shares = np.ones(len(self._masses))
        np.minimum.at(shares, branches, _ratios(evenly, expected[options]).max(1))
        chosen = np.unique(branches[heavy])
        self._pairs = self._pairs[:, ~np.isin(branches, chosen)]
        for index in chosen.tolist():
            parent, place = self._origins[:, index].tolist()
            branch = self._parents[parent].child(place)
            is_chain = branch.high - branch.low == 1
            yield branch, self._masses[index], bool(shares[index] > _LEADING[is_chain])

    def _absorb(self) -> None:
        if not self._new:
            return
        first = len(self._parents) - len(self._new)
        sizes = np.array([len(masses) for masses in self._new])
        starts = sizes.cumsum() - sizes
        parents = np.repeat(np.arange(first, len(self._parents)), sizes)
        places = np.arange(sizes.sum()) - np.repeat(starts, sizes)
        reaches = [parent.reach for parent in self._parents[first:]]
        pairs = np.array([np.concatenate(side) for side in zip(*reaches, strict=True)])
        pairs[0] += np.repeat(starts + len(self._masses), [len(each[0]) for each in reaches])
        self._masses = np.concatenate([self._masses, *self._new])
        self._origins = np.hstack([self._origins, [parents, places]])
        self._pairs = np.hstack([self._pairs, pairs[:, self._masses[pairs[0]].any(1)]])
        self._new = []


def _too_heavy(masses: Floats, joint: Floats, options: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each pair: whether it is left once its option's lightest have used up the tolerance."""
    used = (_ratios(masses, joint[options]).max(1, initial=0) / TOLERANCE).clip(max=2)
    order = np.lexsort((used, options))
    running = used[order].cumsum()
    firsts = np.searchsorted(options[order], options[order])
    heavy = np.empty(len(order), dtype=bool)
    heavy[order] = running - (running - used[order])[firsts] > 1
    return heavy


def _ratios(masses: Floats, totals: Floats) -> Floats:
    """At most 1, so that a total of zero does no harm."""
    return masses / np.maximum(np.maximum(totals, masses), np.finfo(float).smallest_subnormal)
