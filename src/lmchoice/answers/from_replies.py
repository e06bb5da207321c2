"""A distribution from replies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lmchoice.answers.bounds import bounds
from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.question import Question
from lmchoice.answers.reader import Reader
from lmchoice.answers.replies import Reply
from lmchoice.answers.sample import Sample, intervals


def from_replies(
    question: Question,
    decoding: Decoding,
    source: Source,
    prompt: Rendered,
    replies: Sequence[Reply],
    *,
    may_bound: bool,
) -> Distribution:
    """Sampled, unless `may_bound` and the replies' top-k lists say more than their counts do."""
    tallied = Counter((reply.text, reply.finish) for reply in replies)
    sample = Sample.count(Reader(question), len(question.options), tallied)
    served = ", ".join(sorted({reply.served for reply in replies} - {""}))
    source = replace(source, revision=source.revision or served)
    if ", " in served:
        prompt = replace(prompt, notes=(*prompt.notes, f"More than one model answered: {served}."))
    prompt = replace(prompt, notes=(*prompt.notes, *sorted({r.note for r in replies} - {""})))
    joint = sample.counts / sample.size
    sampled = Distribution(question, joint, decoding, "sampled", source, prompt, sample=sample)

    if may_bound and decoding.is_prior and (found := bounds(question, replies)):
        lower, upper = found
        least, most = intervals(sample.counts, sample.size)
        # Bounds count only bare answers. If many replies dress theirs up, counting says more.
        consistent = (least <= upper).all() and (lower <= most).all()
        if consistent and lower.any() and (upper - lower).sum() < (most - least).sum() / 2:
            return replace(sampled, joint=lower, kind="bounded", ceiling=upper, sample=None)
    return sampled
