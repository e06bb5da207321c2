"""Sampling a posterior until it passes its checks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from lmchoice.decisions.data import Floats
from lmchoice.decisions.seu import exact, forward, keys
from lmchoice.decisions.seu.encoding import Problem
from lmchoice.decisions.seu.settings import METHOD, Sampler
from lmchoice.store.records import key_of

_TOP_UPS = 6
_Run = tuple[Floats, dict[str, Floats]]


@dataclass(frozen=True)
class Posterior:
    """Draws for a problem. Exact probabilities give several replicas, each with its own chains."""

    problem: Problem
    sampler: Sampler  # as asked for; retries may have drawn more
    z: Floats  # (chains, draws, size), replica after replica
    statistics: dict[str, Floats]  # each (chains, draws)
    attempts: int = 1

    @cached_property
    def replicas(self) -> list[tuple[Problem, Floats]]:
        """The choices that were fitted, each set with its draws."""
        problems = replicas(self.problem, self.sampler.seed)
        return list(zip(problems, np.split(self.z, len(problems)), strict=True))

    @cached_property
    def constrained_params(self) -> dict[str, Floats]:
        return forward.constrained_params(self.replicas[0][0], self.z)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.problem.model.parameters(self.problem.conditions[0])

    def thinned(self, name: str) -> Floats:
        """As many draws as were asked for, whatever retries drew, to pair with another fit's."""
        draws = self.constrained_params[name].ravel()
        wanted = self.sampler.chains * self.sampler.draws
        return draws[np.linspace(0, len(draws) - 1, wanted).round().astype(np.int64)]

    def mixing(self, draws: Floats) -> dict[str, float]:
        """R-hat and effective sizes of (chains, draws), apart from the replicas' own shifts."""
        from lmchoice.decisions.seu import nuts

        centred = self._centred(draws)
        bulk, tail = nuts.effective_sizes(centred)
        return {"rhat": _finite(nuts.rhat(centred), 99), "ess_bulk": bulk, "ess_tail": tail}

    @cached_property
    def mixing_of(self) -> dict[str, list[dict[str, float]]]:
        """For each sensitivity, in each condition."""
        return {
            name: [
                self.mixing(each)
                for each in np.moveaxis(np.log(self.constrained_params[name]), -1, 0)
            ]
            for name in self.parameters
        }

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        from lmchoice.decisions.seu import nuts

        statistics = self.statistics
        mixing = [each for name in self.parameters for each in self.mixing_of[name]]
        # β itself has mirror images that no choice can tell apart, so what it implies is checked.
        implied = [
            self.constrained_params[name].reshape(*self.z.shape[:2], -1)
            for name in ("delta", "gaps")
        ]
        if self.problem.pooling:
            implied.append(self.replicas[0][0].block(self.z, "effects"))
        others = [
            each
            for each in np.moveaxis(np.concatenate(implied, axis=-1), -1, 0)
            if np.ptp(each) > 1e-9
        ]
        rest = max((nuts.rhat(self._centred(each), ranked=False) for each in others), default=1)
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

    def _centred(self, draws: Floats) -> Floats:
        return np.concatenate([each - each.mean() for each in np.split(draws, len(self.replicas))])


def sample(problem: Problem, sampler: Sampler) -> Posterior:
    """Sample again with stricter settings until the checks pass, or the retries run out.

    A published model that passes is also brought to an effective size of a quarter of the draws,
    by adding chains.
    """
    problems = replicas(problem, sampler.seed)
    # Conditions get chains of their own, so that draws can be paired across them.
    seeds = count(int(fit_key(problem, replace(sampler, retries=0))[-12:], 16))
    chains = sampler.chains if len(problems) == 1 else 2
    wanted = 0 if problem.model.robust or sampler.rough else sampler.chains * sampler.draws / 4
    effort, attempt = sampler, 1
    while True:
        runs: list[list[_Run]] = [[] for _ in problems]
        draws = max(20, effort.chains * effort.draws // (chains * len(problems)))
        for added in [chains] + [chains // 2] * _TOP_UPS:
            for each, own in zip(problems, runs, strict=True):
                own.append(_run(each, effort, added, draws, next(seeds)))
            posterior = _joined(problem, sampler, [run for own in runs for run in own], attempt)
            found = posterior.diagnostics
            if not found["converged"] or found["ess_bulk"] >= wanted:
                break
        if found["converged"] or effort.retries <= 0:
            return posterior
        effort, attempt = effort.stricter(), attempt + 1


def _run(problem: Problem, effort: Sampler, chains: int, draws: int, seed: int) -> _Run:
    from lmchoice.decisions.seu import nuts

    return nuts.run(
        problem.merged,
        chains=chains,
        tune=effort.tune,
        draws=draws,
        accept=effort.accept,
        depth=effort.depth,
        seed=seed,
    )


def _joined(problem: Problem, sampler: Sampler, runs: list[_Run], attempts: int) -> Posterior:
    # Single precision halves the files, and a stored fit must give what a fresh one does.
    z = np.concatenate([z for z, _ in runs], dtype=np.float32).astype(np.float64)
    statistics = {name: np.concatenate([s[name] for _, s in runs]) for name in runs[0][1]}
    return Posterior(problem, sampler, z, statistics, attempts)


def replicas(problem: Problem, seed: int) -> Sequence[Problem]:
    if not any(map(exact.is_exact, problem.conditions)):
        return [problem]
    return [
        replace(problem, conditions=[exact.drawn(c, seed, replica) for c in problem.conditions])
        for replica in range(exact.REPLICAS)
    ]


def fit_key(problem: Problem, sampler: Sampler) -> str:
    model, pooling = problem.model, problem.pooling
    determinants = {
        "data": [condition.fingerprint for condition in problem.conditions],
        "model": [model.risky, model.robust, pooling and keys.pooling_fields(pooling)],
        "priors": keys.prior_fields(model),
        "sampler": keys.sampler_fields(sampler),
        "method": METHOD,
    }
    return key_of("fit", determinants)


def _problems(found: dict[str, float], rough: bool) -> list[str]:
    """δ and the values have a looser limit: the largest of many R-hats strays further by chance."""
    most_rhat, most_of_values, least_ess = (1.05, 1.15, 40) if rough else (1.01, 1.05, 400)
    most_divergences = found["draws"] / 100 if rough else 0
    checks = [
        (found["rhat"] > most_rhat, f"R-hat {found['rhat']:.3f}"),
        (
            found["rhat_values"] > most_of_values,
            f"R-hat {found['rhat_values']:.2f} in δ or the expected utilities",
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
