"""Flags that several commands share, and what they turn into."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lmchoice.answers.decoding import PARAMETERS
from lmchoice.errors import InputError

if TYPE_CHECKING:
    from lmchoice.answers.messages import Conversation

Messages = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help="In place of PROMPT: a JSON list of chat messages, each with a role and content. "
        "- is standard input.",
    ),
]
Range = Annotated[
    tuple[int, int] | None,
    Option("--range", metavar="LO HI", help="The options are the integers from LO to HI."),
]
Options = Annotated[
    list[str] | None, Option("--option", metavar="TEXT", help="One option; repeat for each.")
]
OptionsFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="One option a line, or a table with a column named 'option'."),
]
Alias = Annotated[
    list[str] | None,
    Option("--alias", metavar="OPTION=TEXT", help="Count TEXT as OPTION too; repeat for each."),
]
Extract = Annotated[
    str | None,
    Option(
        metavar="PATTERN", help="Where a reply holds its answer: a regular expression, or json:KEY."
    ),
]
Reply = Annotated[
    str | None,
    Option(
        metavar="auto|direct|free",
        help="direct counts replies that open with an option, exactly; free estimates the final "
        "answer of whole replies. auto, the default for a chat, is direct if that covers half.",
    ),
]
Think = Annotated[bool, Option("--think", help="Let a reasoning model think first.")]
ThinkBudget = Annotated[
    list[int] | None,
    Option(metavar="N", help="The most tokens of thinking; repeat for a curve.  [default: 2,048]"),
]
Cue = Annotated[
    str | None,
    Option(metavar="TEXT", help="Score the answer after this text, put after the model's reasons."),
]
Margin = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        help="Take free replies until each 95% interval is this close.  [default: 0.05, within a "
        "small budget]",
    ),
]
MaxReplies = Annotated[int | None, Option(metavar="N", help="The most free replies to take.")]
Raw = Annotated[bool, Option("--raw", help="Continue the prompt as it is, with no chat template.")]
System = Annotated[str | None, Option(metavar="TEXT", help="A system message.")]
Prefill = Annotated[str, Option(metavar="TEXT", help="Begin the reply with this text.")]
Stop = Annotated[
    list[str] | None,
    Option(
        metavar="RULE",
        help="Count only the bare option, followed by end, newline or this text; repeat for each. "
        "Without it, a reply counts if it opens with an option.",
    ),
]
TemplateArgs = Annotated[
    list[str] | None,
    Option(
        "--template-arg",
        metavar="NAME=VALUE",
        help="An argument of the chat template. VALUE is read as JSON if it can be.",
    ),
]
DecodingValues = dict[str, Any]  # the decoding flags that were given; see `with_decoding_flags`
Stack = Annotated[
    str, Option(metavar="NAME", help="Order the filters as transformers, vllm or llama.cpp does.")
]
Labels = Annotated[
    str | None,
    Option(metavar="letters|numbers", help="Label the list at {options}; the model gives a label."),
]
Orders = Annotated[
    str | None,
    Option(
        metavar="all|N", help="Ask in all orders of the options, or N balanced ones; audit them."
    ),
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over this Ray cluster, or auto.")
]
Revision = Annotated[str | None, Option(metavar="REV", help="A branch, tag or commit on the hub.")]
Device = Annotated[
    str, Option(metavar="NAME", help="cpu, cuda (all GPUs if one is too small), cuda:N or mps.")
]
Precision = Annotated[
    str,
    Option(metavar="TYPE", help="float32, bfloat16 or float16. auto is float32 if it fits."),
]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Run Python code that comes with the model.")
]
Samples = Annotated[
    int | None, Option(metavar="N", help="Count N replies, whatever else is possible.")
]
MaxTokens = Annotated[int | None, Option(metavar="N", help="The longest that a reply may be.")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="Where a served model is.")]
Concurrency = Annotated[int, Option(metavar="N", help="Requests in flight at once.")]
MaxRequests = Annotated[
    int | None, Option(metavar="N", help="Send no more than this, retries included.")
]
Timeout = Annotated[float, Option(metavar="SECONDS", help="How long to wait for one answer.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be sent or sampled, and stop.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]


def options(
    span: tuple[int, int] | None,
    listed: list[str] | None,
    file: Path | None,
    *,
    searched: bool = False,
    labelled: bool = False,
) -> tuple[str, ...]:
    from lmchoice.answers.question import as_options, integer_range
    from lmchoice.options_file import read_options

    if sum(each is not None for each in (span, listed, file)) != 1:
        raise InputError("give the options in one way: --range, --option or --options-file")
    if span is not None:
        return as_options(integer_range(*span, searched=searched), searched=searched)
    return as_options(listed or (), labelled=labelled) if file is None else read_options(file)


def aliases(
    given: list[str] | None, file: Path | None, options: Sequence[str]
) -> dict[str, list[str]]:
    """Those of an options file, and of `--alias`."""
    from lmchoice.options_file import read_aliases

    names = {} if file is None else read_aliases(file)
    for pair in given or ():
        # An option may itself hold an equals sign.
        owners = [pair[:at] for at, c in enumerate(pair) if c == "=" and pair[:at] in options]
        if not owners:
            raise InputError(f"--alias takes OPTION=TEXT, with one of the options; got {pair!r}")
        names.setdefault(owners[-1], []).append(pair[len(owners[-1]) + 1 :])
    return names


def prompt(text: str | None, messages: str | None) -> str | Conversation:
    """PROMPT, or what the file that `--messages` names holds."""
    if text is not None and messages is None:
        return text
    if text is not None or messages is None:
        raise InputError("after the MODEL, give either a PROMPT or --messages FILE")
    return _read_messages(messages)


def _read_messages(name: str) -> Conversation:
    from lmchoice.answers.messages import as_messages
    from lmchoice.tables import MAX_BYTES, decode, read_bytes

    source = "standard input" if name == "-" else name
    data = sys.stdin.buffer.read(MAX_BYTES) if name == "-" else read_bytes(Path(name))
    text = decode(data, source)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not one JSON list of messages: {error}") from None
    if isinstance(document, dict) and "messages" in document:
        # The rest of a request, such as its temperature or tools, would be lost without a word.
        if others := [key for key in document if key != "messages"]:
            raise InputError(f"{source} has {others[0]!r:.40} beside its messages: leave that out")
        document = document["messages"]
    if not isinstance(document, list):
        raise InputError(f"{source} must hold a JSON list of messages, between [ and ]")
    try:
        return as_messages(document)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def template_args(pairs: list[str] | None) -> dict[str, object]:
    return dict(map(_template_argument, pairs or ()))


def with_decoding_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each decoding parameter, in place of its argument `decoding`."""
    signature = inspect.signature(command, eval_str=True)
    arguments = list(signature.parameters.values())
    place = list(signature.parameters).index("decoding")
    arguments[place : place + 1] = [
        arguments[place].replace(
            name=p.name,
            default=None,
            annotation=Annotated[p.kind | None, Option(metavar=p.metavar, help=p.help)],
        )
        for p in PARAMETERS
    ]

    @wraps(command)
    def with_flags(**given: Any) -> None:
        values = {p.name: given.pop(p.name) for p in PARAMETERS}
        command(**given, decoding={name: v for name, v in values.items() if v is not None})

    # Typer reads both.
    vars(with_flags)["__signature__"] = signature.replace(parameters=arguments)
    with_flags.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    return with_flags


def _template_argument(text: str) -> tuple[str, object]:
    from lmchoice.answers.question import template_value

    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InputError(f"--template-arg takes NAME=VALUE, got {text!r}")
    return name, template_value(value)
