"""Expected value."""

from pytensor.tensor import TensorVariable

from lmchoice.decisions.models import Lotteries, Vary, lottery_model


@lottery_model
def ev(lotteries: Lotteries, vary: Vary) -> TensorVariable:
    return lotteries.expected_value
