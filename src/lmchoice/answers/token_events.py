"""A question's options, cut into the tokens of one vocabulary."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import cast
from weakref import WeakKeyDictionary, proxy

from lmchoice.answers.branches import Answer, TokenEvent
from lmchoice.answers.contract import Rendered, Tokens, Vocabulary
from lmchoice.answers.endings import TokenSet
from lmchoice.answers.events import spellings, stop_tokens
from lmchoice.answers.opening import LEADS, Opening, names_of
from lmchoice.answers.question import Aliases, Question
from lmchoice.errors import InputError

_SPELLED_AT_ONCE = 20_000  # a tokenizer's working copies are far larger than its results
_SHARED_UP_TO = 2_000  # options; a larger event is not worth the memory that it would hold
_SHARED_EVENTS = 128  # enough for every order of five labels
_FEW = 12  # options; more texts than this are followed only in their commonest dress
_COMMONEST_WRAPPERS = "", "**", '"', "(", "["

_shared: WeakKeyDictionary[Vocabulary, Callable[..., TokenEvent]] = WeakKeyDictionary()


def token_event(vocabulary: Vocabulary, question: Question, prompt: Rendered) -> TokenEvent:
    """The rows of a table mostly have the same options, and then share one event."""
    leads = _leads(question, prompt) if question.stop is None else ()
    asked = question.options, question.aliases, question.stop, question.rules_out_list, leads
    if len(question.options) > _SHARED_UP_TO:
        return _event(vocabulary, *asked)
    if vocabulary not in _shared:
        weakly = cast(Vocabulary, proxy(vocabulary))
        _shared[vocabulary] = lru_cache(_SHARED_EVENTS)(partial(_event, weakly))
    return _shared[vocabulary](*asked)


def _leads(question: Question, prompt: Rendered) -> tuple[str, ...]:
    """Those that an exact result follows. Each costs a branch for every option."""
    leads = LEADS[1:]
    if prompt.text[-1:].isspace():  # a second space is rare, and a wrapper after it rarer still
        leads = tuple(lead for lead in leads if lead == " " or not lead.startswith(" "))
    if all(option[-1].isdigit() for option in question.options):
        return tuple(lead for lead in leads if not lead.endswith(("'", "“")))
    if len(question.options) > _FEW:
        return tuple(lead for lead in leads if lead.strip() in _COMMONEST_WRAPPERS)
    return leads


def _event(
    vocabulary: Vocabulary,
    options: tuple[str, ...],
    aliases: Aliases,
    stop: tuple[str, ...] | None,
    no_list: bool,
    leads: tuple[str, ...],
) -> TokenEvent:
    names = names_of(options, aliases)
    if stop is None:
        texts = list(names)
        _check_no_end_inside(texts, vocabulary.spell(texts), vocabulary.end_tokens)
        opening = Opening(options, aliases, no_list)
        # Capitals are cut into many tokens, so in a long list they take no wrapper.
        many = len(options) > _FEW
        bare_only = {
            form for form in opening.forms if many and form.isupper() and form not in names
        }
        spelled_out = _natural_spellings(vocabulary, opening, leads, bare_only)
        return TokenEvent(spelled_out, None, vocabulary.endings)
    owners = [(index, name, text) for name, index in names.items() for text in spellings(name)]
    spelled = vocabulary.spell([text for _, _, text in owners])
    stops = TokenSet.of(stop_tokens(vocabulary, stop))
    ends = vocabulary.end_tokens & stops.members
    _check_no_end_inside([name for _, name, _ in owners], spelled, ends)
    answers = {tokens: Answer(index) for (index, _, _), tokens in zip(owners, spelled, strict=True)}
    return TokenEvent(answers, stops, None)


def _natural_spellings(
    vocabulary: Vocabulary, opening: Opening, before: Sequence[str], bare_only: set[str]
) -> dict[Tokens, Answer]:
    """Every form after every lead. A letter case or a lead that cannot be written is left out."""
    bare, leads = _spelled(vocabulary, list(opening.forms)), _spelled(vocabulary, before)
    # Where no token could span a lead and a form, the tokenizer need not be asked.
    can_join = vocabulary.endings.can_join
    joined = _spelled(vocabulary, [a + b for a in leads for b in bare if can_join(a, b)])
    answers: dict[Tokens, Answer] = {}
    distinct: dict[Answer, Answer] = {}
    for lead in sorted(["", *leads], key=len):
        for form, tokens in bare.items():
            if lead.strip() and form in bare_only:
                continue
            answer = Answer(opening.forms[form], opening.style(lead.encode(), form.encode()))
            spelling = joined.get(lead + form) or leads.get(lead, ()) + tokens
            if vocabulary.end_tokens.isdisjoint(spelling):
                answers.setdefault(spelling, distinct.setdefault(answer, answer))
    return answers


def _spelled(vocabulary: Vocabulary, texts: Sequence[str]) -> dict[str, Tokens]:
    spelled: dict[str, Tokens] = {}
    for start in range(0, len(texts), _SPELLED_AT_ONCE):
        spelled |= vocabulary.spell_some(texts[start : start + _SPELLED_AT_ONCE])
    return spelled


def _check_no_end_inside(names: list[str], spelled: list[Tokens], ends: frozenset[int]) -> None:
    """A generation config can make any token an end, and the model never writes past one."""
    for name, tokens in zip(names, spelled, strict=True):
        if not ends.isdisjoint(tokens):
            raise InputError(f"option {name!r} holds a token that ends this model's turn")
