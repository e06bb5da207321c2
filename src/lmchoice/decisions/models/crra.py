"""Expected utility with constant relative risk aversion, mirrored for losses."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from lmchoice.decisions.models import Lotteries, Vary, lottery_model


@lottery_model
def crra(lotteries: Lotteries, vary: Vary) -> TensorVariable:
    curvature = vary(pm.LogNormal("curvature", 0, 0.5), 0.3)
    return lotteries.expect(lambda x: pt.sign(x) * pt.abs(x) ** curvature)
