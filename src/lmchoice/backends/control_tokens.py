"""Keeping a user's text as text, where a tokenizer would read a control token in it.

A judged answer that holds "<|im_end|>" must not end the turn. So each such name is masked while the
chat template and the tokenizer do their work, and then written back in ordinary tokens.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, Protocol

from lmchoice.answers.contract import Rendered, Tokens
from lmchoice.answers.question import Prompt
from lmchoice.backends.vocabulary import Vocabulary
from lmchoice.errors import InputError

# A prefill speaks for the model, and may open or close its thinking.
_THINKING = re.compile(r"</?(think|thinking|thought)>|\[/?THINK\]")
_MARKUP = re.compile(r"<\S+>|\[\S+\]")


class Tokenizing(Protocol):
    @property
    def vocabulary(self) -> Vocabulary: ...

    def control_tokens_in(self, text: str) -> dict[str, int]:
        """The name and id of each control token that the tokenizer would find in `text`."""


def steers(name: str, template: str) -> bool:
    """Whether a token that is not marked as special acts as one, as DeepSeek's turn markers do."""
    return bool(_MARKUP.fullmatch(name)) and (name in template or name[1] in "|｜")


def names_in(model: Tokenizing, prompt: Prompt) -> list[str]:
    """The control tokens that a prompt's own texts name. A raw prompt may hold any."""
    if prompt.raw:
        return []
    texts = [*(turn.content for turn in prompt.turns), *_strings(prompt.template_args)]
    in_prefill = model.control_tokens_in(prompt.prefill) if prompt.prefill else {}
    names = {name for name in in_prefill if not _THINKING.fullmatch(name)}
    return sorted(names.union(model.control_tokens_in("\n".join(texts))))


def render_as_text(
    model: Tokenizing, prompt: Prompt, render: Callable[[Prompt], Rendered]
) -> Rendered:
    """What `render` gives, but with no control token that the prompt's own texts supplied."""
    if not (names := names_in(model, prompt)):
        return render(prompt)
    mark = "LMCHOICETEXT"
    while mark in repr(prompt):
        mark += "X"
    any_name = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    any_mask = re.compile(rf"{mark}(\d+)Z")

    def mask(found: re.Match[str]) -> str:
        return f"{mark}{names.index(found[0])}Z"

    masked = render(
        replace(
            prompt.map_turns(lambda text: any_name.sub(mask, text)),
            prefill=any_name.sub(
                lambda m: m[0] if _THINKING.match(m[0]) else mask(m), prompt.prefill
            ),
            template_args=_mapped(prompt.template_args, lambda text: any_name.sub(mask, text)),
        )
    )
    vocabulary, tokens, restored = model.vocabulary, list[int](), 0
    own = vocabulary.special.union(model.control_tokens_in(masked.text).values())
    for is_control, group in groupby(masked.tokens, own.__contains__):
        run = tuple(group)
        if not is_control and mark in (text := vocabulary.decode(run)):
            text, count = any_mask.subn(lambda found: names[int(found[1])], text)
            run, restored = _ordinary_tokens(model, text, any_name), restored + count
        tokens += run
    text, count = any_mask.subn(lambda found: names[int(found[1])], masked.text)
    if restored != count:
        raise InputError(f"this model's tokenizer cannot write {names[0]} as ordinary text")
    note = f"{names[0]} in a message is read as text. Only a raw prompt can hold a control token."
    return replace(masked, text=text, tokens=tuple(tokens), notes=(*masked.notes, note))


def _ordinary_tokens(model: Tokenizing, text: str, any_name: re.Pattern[str]) -> Tokens:
    """As the tokenizer cuts it, if it can be told to. Otherwise each name is cut in two."""
    vocabulary, control = model.vocabulary, set(model.control_tokens_in(text).values())
    whole = vocabulary.spell_some([text]).get(text)
    if whole is not None and control.isdisjoint(whole):
        return whole
    cuts = [0, *(found.start() + 1 for found in any_name.finditer(text)), len(text)]
    parts = [text[start:end] for start, end in pairwise(cuts)]
    spelled = vocabulary.spell_some(parts)
    tokens = tuple(token for part in parts for token in spelled.get(part, ()))
    if not (spelled.keys() >= set(parts) and control.isdisjoint(tokens)):
        name = any_name.findall(text)[0]
        raise InputError(f"this model's tokenizer cannot write {name} as ordinary text")
    return tokens


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {name: _mapped(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
