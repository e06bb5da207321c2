"""Sampling a posterior until it passes its checks."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from lmchoice.decisions.data import Floats
from lmchoice.decisions.fitting import forward
from lmchoice.decisions.fitting.problem import Problem
from lmchoice.decisions.fitting.settings import METHOD, Sampler
from lmchoice.store.records import key_of

_TOP_UPS = 6
_MOST_WATCHED = 300
_Run = tuple[Floats, dict[str, Floats]]


@dataclass(frozen=True)
class Posterior:
    problem: Problem
    sampler: Sampler  # as asked for; retries may have drawn more
    z: Floats  # (chains, draws, size)
    statistics: dict[str, Floats]  # each (chains, draws)
    attempts: int = 1

    @cached_property
    def constrained_params(self) -> dict[str, Floats]:
        """Each begins with the axes (chains, draws)."""
        return forward.constrained_params(self.problem, self.z)

    @cached_property
    def flat(self) -> dict[str, Floats]:
        """The same, with the chains end to end."""
        size = self.z[..., 0].size
        return {k: v.reshape(size, *v.shape[2:]) for k, v in self.constrained_params.items()}

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.problem.parameters

    def thinned(self, name: str) -> Floats:
        """As many draws as were asked for, whatever retries drew, to pair with another fit's."""
        draws, wanted = self.flat[name][:, 0], self.sampler.chains * self.sampler.draws
        return draws[np.linspace(0, len(draws) - 1, wanted).round().astype(np.int64)]

    @cached_property
    def mixing_of(self) -> dict[str, list[dict[str, float]]]:
        """R-hat and effective sizes for each parameter, in each condition."""
        conditions = range(len(self.problem.conditions))
        return {
            name: [_mixing(self.constrained_params[name][..., j]) for j in conditions]
            for name in self.parameters
        }

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        from lmchoice.decisions.fitting import nuts

        statistics = self.statistics
        mixing = [each for name in self.parameters for each in self.mixing_of[name]]
        z = self.z.reshape(-1, self.z.shape[-1])
        implied = np.hstack([z[:, :0], *self.problem.watched(z, self.flat)]).T
        implied = implied[np.ptp(implied, axis=1) > 1e-9]
        if self.problem.participants:
            implied = implied[:: 1 + len(implied) // _MOST_WATCHED]
        by_chain = implied.reshape(-1, *self.z.shape[:2])
        rest = max((nuts.rhat(each, ranked=False) for each in by_chain), default=1)
        found = {
            "rhat": max(each["rhat"] for each in mixing),
            "rhat_values": _finite(rest, 99),
            "ess_bulk": min(each["ess_bulk"] for each in mixing),
            "ess_tail": min(each["ess_tail"] for each in mixing),
            "divergences": int(statistics["diverging"].sum()),
            "tree_depth": int(statistics["tree_depth"].max()),
            "saturated": float(statistics["reached_max_treedepth"].mean()),
            "bfmi": _finite(nuts.least_bfmi(statistics["energy"]), 0),
            "draws": int(statistics["diverging"].size),
            "attempts": self.attempts,
        }
        problems = _problems(found, self.sampler.rough)
        return {**found, "converged": not problems, "problems": problems}


def sample(problem: Problem, sampler: Sampler) -> Posterior:
    """Sample again with stricter settings until the checks pass, or the retries run out.

    Chains are added first, where their number is all that is wrong. They also bring a published
    form to an effective size of a quarter of the draws.
    """
    # Conditions get chains of their own, so that draws can be paired across them.
    seeds = count(int(fit_key(problem, replace(sampler, retries=0))[-12:], 16))
    wanted = 0 if problem.model.robust or sampler.rough else sampler.chains * sampler.draws / 4
    effort, attempt = sampler, 1
    while True:
        runs: list[_Run] = []
        for chains in [sampler.chains] + [sampler.chains // 2] * _TOP_UPS:
            settings = {
                name: getattr(effort, name) for name in ("tune", "draws", "accept", "depth")
            }
            runs.append(
                problem.sample(chains=chains, seed=next(seeds), search=attempt > 1, **settings)
            )
            posterior = _joined(problem, sampler, runs, attempt)
            found = posterior.diagnostics
            if found["ess_bulk"] >= wanted if found["converged"] else not _is_only_short(found):
                break
        if found["converged"] or effort.retries <= 0:
            return posterior
        effort, attempt = effort.stricter(), attempt + 1


def fit_key(problem: Problem, sampler: Sampler) -> str:
    """A field may join these only where it is set, or every stored fit would be made again."""
    determinants = {
        "data": [condition.fingerprint for condition in problem.conditions],
        **problem.key_fields(),
        "sampler": sampler.key_fields(),
        "method": METHOD,
    }
    if any(each.exact for each in problem.conditions):
        determinants["probabilities"] = "log-odds"
    if problem.held_out:
        determinants["held out"] = problem.held_out
    return key_of("fit", determinants)


def _joined(problem: Problem, sampler: Sampler, runs: list[_Run], attempts: int) -> Posterior:
    # Single precision halves the files, and a stored fit must give what a fresh one does.
    z = np.concatenate([z for z, _ in runs], dtype=np.float32).astype(np.float64)
    statistics = {name: np.concatenate([s[name] for _, s in runs]) for name in runs[0][1]}
    return Posterior(problem, sampler, z, statistics, attempts)


def _mixing(draws: Floats) -> dict[str, float]:
    from lmchoice.decisions.fitting import nuts

    bulk, tail = nuts.effective_sizes(draws)
    rhat = _finite(nuts.rhat(draws), 99)
    return {"rhat": rhat, "ess_bulk": _finite(bulk, 0), "ess_tail": _finite(tail, 0)}


def _is_only_short(found: dict[str, Any]) -> bool:
    """Whether the chains move well enough that more of them would pass."""
    sound = all(problem.startswith(("R-hat", "bulk", "tail")) for problem in found["problems"])
    mixed = max(found["rhat"], found["rhat_values"]) < 1.05
    return sound and mixed and min(found["ess_bulk"], found["ess_tail"]) > 100


def _problems(found: dict[str, float], rough: bool) -> list[str]:
    """δ and the values have a looser limit: the largest of many R-hats strays further by chance."""
    most_rhat, most_of_values, least_ess = (1.05, 1.15, 40) if rough else (1.01, 1.05, 400)
    most_divergences = found["draws"] / 100 if rough else 0
    checks = [
        (found["rhat"] > most_rhat, f"R-hat {found['rhat']:.3f}"),
        (
            found["rhat_values"] > most_of_values,
            f"R-hat {found['rhat_values']:.2f} in δ or the choosers' values",
        ),
        (found["ess_bulk"] < least_ess, f"bulk ESS {found['ess_bulk']:.0f}"),
        (found["ess_tail"] < least_ess, f"tail ESS {found['ess_tail']:.0f}"),
        (found["divergences"] > most_divergences, f"{found['divergences']} divergences"),
        (found["saturated"] > 0.01, f"{found['saturated']:.0%} of trees at full depth"),
        (found["bfmi"] < 0.2, f"E-BFMI {found['bfmi']:.2f}"),
    ]
    return [text for failed, text in checks if failed]


def _finite(value: float, otherwise: float) -> float:
    """Chains that never moved give NaN, which would pass every comparison."""
    return value if np.isfinite(value) else otherwise
