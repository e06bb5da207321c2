"""Choice models written in PyMC, one to a file, and the parts that they are written with."""

from lmchoice.decisions.models.parts import Items, Lotteries, Vary
from lmchoice.decisions.models.pymc_model import item_model, lottery_model

__all__ = ["Items", "Lotteries", "Vary", "item_model", "lottery_model"]
