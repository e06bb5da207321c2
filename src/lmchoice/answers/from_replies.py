"""A distribution from replies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from lmchoice.answers import first_token
from lmchoice.answers.bounds import bounds
from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.free.estimate import Scored, estimated
from lmchoice.answers.question import Question
from lmchoice.answers.reader import Reader
from lmchoice.answers.replies import Reply
from lmchoice.answers.sample import Sample, Trace, intervals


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
    sample = _sample(question, Reader(question), replies)
    source, prompt = _as_served(source, prompt, replies)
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


def from_first_token(
    question: Question, decoding: Decoding, source: Source, prompt: Rendered, reply: Reply
) -> Distribution:
    """Bounded, from the top-k lists of one reply that `first_token.settles`."""
    lower, upper = first_token.bounds_from(question, reply)
    source, prompt = _as_served(source, prompt, [reply])
    prompt = replace(prompt, notes=(*prompt.notes, first_token.NOTE))
    return Distribution(
        question, lower, decoding, "bounded", source, prompt, ceiling=upper, by_first_token=True
    )


def _as_served(
    source: Source, prompt: Rendered, replies: Sequence[Reply]
) -> tuple[Source, Rendered]:
    """With the model that gave the replies, and their notes."""
    served = ", ".join(sorted({reply.served for reply in replies} - {""}))
    mixed = [f"More than one model answered: {served}."] if ", " in served else []
    notes = *prompt.notes, *mixed, *sorted({reply.note for reply in replies} - {""})
    return replace(source, revision=source.revision or served), replace(prompt, notes=notes)


def from_scored(
    question: Question, decoding: Decoding, source: Source, prompt: Rendered, scored: Scored
) -> Distribution:
    """Estimated, from free replies that were scored at the answer's place."""
    reader, replies = Reader(question), [each.reply for each in scored.replies]
    reader.read = cache(reader.read)  # type: ignore[method-assign]
    readings = [reader.read(reply.text, reply.finish).answer for reply in replies]
    joint, estimate = estimated(scored, readings, len(question.options), greedy=decoding.greedy)
    sample = _sample(question, reader, replies)
    return Distribution(
        question,
        joint,
        decoding,
        "estimated",
        source,
        prompt,
        sample=sample,
        estimate=estimate,
        think_budget=scored.budget,
    )


def _sample(question: Question, reader: Reader, replies: Sequence[Reply]) -> Sample:
    tallied = Counter((reply.text, reply.finish) for reply in replies)
    traces = [
        Trace(each.thought, each.thought_cut, each.text, reader.read(each.text, each.finish).answer)
        for each in replies
        if each.thought or each.thought_cut
    ]
    return replace(Sample.count(reader, len(question.options), tallied), traces=traces)
