"""A tree's logits, a block at a time, under each decoding setting."""

from collections.abc import Iterator, Sequence

from lmchoice.answers.contract import Model, Needed, Session
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.sampler import Logits
from lmchoice.answers.tree import TokenTree
from lmchoice.errors import ModelError


def under_settings(
    model: Model, session: Session, tree: TokenTree, needed: Needed, decodings: Sequence[Decoding]
) -> Iterator[tuple[list[int], Logits]]:
    """Blocks of wanted nodes, none before its ancestors, with a row of `Logits` for each."""
    for nodes, values in session.logits(tree, needed):
        try:
            yield nodes, Logits(values, decodings)
        except FloatingPointError:
            source = model.source
            half = source.precision == "float16"
            remedy = "use float32 or bfloat16" if half else "check its weights"
            raise ModelError(
                f"{source.model} gave NaN or infinite logits in {source.precision}: {remedy}"
            ) from None
        del values  # before the next block is computed
