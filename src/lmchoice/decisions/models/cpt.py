"""Cumulative prospect theory, in the form of Tversky and Kahneman (1992).

Gains and losses share one curvature and one weighting.
"""

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from lmchoice.decisions.models import Lotteries, Vary, lottery_model


@lottery_model
def cpt(lotteries: Lotteries, vary: Vary) -> TensorVariable:
    curvature = vary(pm.LogNormal("curvature", 0, 0.5), 0.3)
    loss_aversion = vary(pm.LogNormal("loss_aversion", 0, 0.75), 0.5)
    weighting = vary(pm.LogNormal("weighting", 0, 0.5), 0.3)

    def utility(x: TensorVariable) -> TensorVariable:
        return pt.where(x < 0, -loss_aversion, 1) * pt.abs(x) ** curvature

    def weight(p: TensorVariable) -> TensorVariable:
        return p**weighting / (p**weighting + (1 - p) ** weighting) ** (1 / weighting)

    return lotteries.expect(utility, weight)
