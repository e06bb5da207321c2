"""A choice model of your own: a lottery's mean, less a multiple of its standard deviation.

lmchoice fit choices.csv --lotteries lotteries.csv --choice-model mean_sd.py --choice-model crra
"""

import pymc as pm
import pytensor.tensor as pt

from lmchoice.decisions.models import lottery_model


@lottery_model
def mean_sd(lotteries, vary):
    # Priors are plain PyMC. `vary` gives each participant, if there are any, their own value.
    aversion = vary(pm.Normal("aversion", 0, 1), 0.3)
    mean = lotteries.expect(lambda x: x)
    variance = lotteries.expect(lambda x: x**2) - mean**2
    # Each lottery's value. lmchoice multiplies it by omega, and adds position and repeats.
    return mean - aversion * pt.sqrt(pt.maximum(variance, 0) + 1e-9)
