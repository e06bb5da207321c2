"""The conditional logit: part-worths of attributes, or a utility for each named item.

With named items in pairs, it is the Bradley–Terry model.
"""

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from lmchoice.decisions.fitting.mode import PRIOR_SD
from lmchoice.decisions.models import Items, Vary, item_model


@item_model
def logit(items: Items, vary: Vary) -> TensorVariable:
    # The scale is the utilities' own, so a sensitivity can only differ between participants.
    scale = items.unit * pt.exp(vary(pt.zeros(()), 0.5))
    if not items.attribute_count:
        utility = scale * vary(pm.ZeroSumNormal("_utility", PRIOR_SD, shape=items.count), 1)
        return pm.Deterministic("utility", utility, dims=("item", "chooser"))

    standardised = vary(pm.Normal("_part_worth", 0, PRIOR_SD, shape=items.attribute_count), 1)
    part_worth = scale * standardised / items.attribute_sd
    pm.Deterministic("part_worth", part_worth, dims=("attribute", "chooser"))
    if items.price is not None:
        worth = -part_worth / part_worth[items.price]
        pm.Deterministic("willingness_to_pay", worth, dims=("attribute", "chooser"))
    return items.attributes @ part_worth
