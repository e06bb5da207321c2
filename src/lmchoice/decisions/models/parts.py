"""What a model's function is given: the alternatives, and a way to vary over participants.

Every tensor here has a last axis of choosers, or one that broadcasts against it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from lmchoice.decisions.data import Choices
from lmchoice.decisions.models.sums import SumOfProducts

Function = Callable[[TensorVariable], TensorVariable]
Arrays = Mapping[str, Any]


class Sizes(NamedTuple):
    """All that a compiled model depends on. Other data are swapped in."""

    participants: int
    habits: int
    items: int = 0
    attributes: int = 0
    price: int | None = None


class Vary:
    """Random effects of participants. Chooser 0 is the typical one, who has none."""

    def __init__(self, participants: int) -> None:
        self._participants, self._count = participants, 0
        self.varied: dict[str, TensorVariable] = {}

    def __call__(self, parameter: TensorVariable, scale: float = 0.5) -> TensorVariable:
        """The parameter, with a last axis of choosers.

        Args:
            parameter: A random variable of the model. One that is positive varies in its
                logarithm, and one between 0 and 1 in its log-odds.
            scale: The effects are normal, and their sd has the prior HalfNormal(scale).
        """
        found = parameter[..., None]
        if self._participants:
            self._count, shape = self._count + 1, parameter.type.shape
            # A free sign gives the same prior as HalfNormal, with no funnel at zero.
            sd = pm.Normal(f"_sd{self._count}", 0, 1, shape=(*shape, 1)) * scale
            own = pm.Normal(f"_effect{self._count}", shape=(*shape, self._participants))
            effects = pt.concatenate([pt.zeros((*shape, 1)), sd * own], axis=-1)
            transform = pm.modelcontext(None).rvs_to_transforms.get(parameter)
            if transform is None or transform.ndim_supp or parameter.owner.op.ndim_supp:
                found = found + effects
            else:
                given = parameter.owner.inputs
                found = transform.backward(transform.forward(found, *given) + effects, *given)
        self.varied[parameter.name] = found
        return found


class Lotteries:
    """Money lotteries. A function of outcomes or probabilities sees each distinct one once."""

    def __init__(self, data: Arrays, sizes: Sizes) -> None:
        self._data, self._choosers = data, 1 + sizes.participants

    @staticmethod
    def arrays(choices: Choices) -> dict[str, Any]:
        """A term for each outcome other than 0 that a lottery can give."""
        amounts, probs = choices.outcomes, choices.pool
        assert amounts is not None
        at_most = probs.cumsum(axis=1)
        extreme = np.where(amounts < 0, at_most, 1 - at_most + probs)
        counted = (probs > 0) & (amounts != 0)
        ends = np.column_stack([extreme[counted], (extreme - probs)[counted]]).round(12).clip(0, 1)
        levels, places = np.unique(np.r_[0, 1, ends.ravel()], return_inverse=True)
        codes = places[2::2] * len(levels) + places[3::2]
        steps, step = np.unique(codes, return_inverse=True)
        outcomes, outcome = np.unique(amounts[counted], return_inverse=True)
        indices = {"lottery": counted.nonzero()[0], "outcome": outcome, "step": step}
        return {
            "expected_value": (amounts * probs).sum(axis=1),
            "outcomes": outcomes,
            "levels": levels[1:-1],
            "upper": steps // len(levels),
            "lower": steps % len(levels),
            **{name: each.astype(np.uint32) for name, each in indices.items()},
        }

    @property
    def expected_value(self) -> TensorVariable:
        """(lotteries, 1)"""
        return self._data["expected_value"][:, None]

    def expect(self, utility: Function, weight: Function | None = None) -> TensorVariable:
        """Each lottery's sum of utilities times probabilities: (lotteries, choosers).

        Args:
            utility: A function of outcomes. It is never given 0, whose utility is 0.
            weight: A function of probabilities, which is never given 0 or 1. With it, an outcome
                counts by its rank: a gain by weight(P(at least it)) - weight(P(more)), and a loss
                likewise from the other end.
        """
        data, wide = self._data, pt.zeros((1, self._choosers))
        levels = data["levels"][:, None]
        levels = pt.concatenate([wide, (weight(levels) if weight else levels) + wide, wide + 1])
        steps = levels[data["upper"]] - levels[data["lower"]]
        utilities = utility(data["outcomes"][:, None]) + wide
        a, b = (pt.as_tensor(each).astype("float64") for each in (utilities, steps))
        count = data["expected_value"].shape[0]
        sums = SumOfProducts()(a, data["outcome"], b, data["step"], data["lottery"], count)
        return pt.specify_shape(sums, (None, self._choosers))


class Items:
    """Named items, perhaps with attributes.

    Attributes:
        count: How many items there are; 0 if they have attributes, which then describe them.
        attribute_count: Numeric attributes, and the levels of categorical ones but for their first.
        attributes: (items, attributes)
        attribute_sd: (attributes, 1) over the items.
        price: The place of the price among the attributes, or None.
        unit: The scale of the logits: 1 for choices, and for probabilities that of their log-odds.
    """

    def __init__(self, data: Arrays, sizes: Sizes) -> None:
        self.count, self.attribute_count, self.price = sizes.items, sizes.attributes, sizes.price
        self.attributes, self.attribute_sd = data["attributes"], data["attribute_sd"][:, None]
        self.unit = data["unit"][0]

    @staticmethod
    def arrays(choices: Choices) -> dict[str, Any]:
        return {
            "attributes": choices.pool,
            "attribute_sd": choices.pool[choices.offered].std(axis=0),
        }
