"""`lmchoice pick`"""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from lmchoice.cli import flags
from lmchoice.cli.terminal import note, print_json
from lmchoice.errors import InputError

if TYPE_CHECKING:
    from lmchoice.answers.contract import Backend
    from lmchoice.answers.distribution import Distribution


@flags.with_decoding_flags
def pick(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A Hugging Face id or folder; or openai:NAME, anthropic:NAME, ollama:NAME, "
            "vllm:NAME, llamacpp:NAME or systemone:NAME.",
        ),
    ],
    prompt: Annotated[str | None, Argument(metavar="PROMPT", help="The user's message.")] = None,
    *,
    messages: flags.Messages = None,
    span: flags.Range = None,
    option: flags.Options = None,
    options_file: flags.OptionsFile = None,
    alias: flags.Alias = None,
    is_open: Annotated[
        bool, Option("--open", help="Take no options: search for the most probable answers.")
    ] = False,
    labels: flags.Labels = None,
    orders: flags.Orders = None,
    tolerance: Annotated[
        float | None,
        Option(metavar="MASS", help="Count every tokenisation, leaving at most this unexplored."),
    ] = None,
    max_nodes: Annotated[
        int | None,
        Option(metavar="N", help="End a search here.  [default: 2,000 if open, else 20,000]"),
    ] = None,
    raw: flags.Raw = False,
    system: flags.System = None,
    prefill: flags.Prefill = "",
    stop: flags.Stop = None,
    extract: flags.Extract = None,
    reply: flags.Reply = None,
    think: flags.Think = False,
    think_budget: flags.ThinkBudget = None,
    cue: flags.Cue = None,
    margin: flags.Margin = None,
    max_replies: flags.MaxReplies = None,
    template_arg: flags.TemplateArgs = None,
    decoding: flags.DecodingValues,
    stack: flags.Stack = "transformers",
    sweep: Annotated[bool, Option("--sweep", help="Use the 29 standard settings.")] = False,
    samples: flags.Samples = None,
    seed: Annotated[int, Option(metavar="S", help="For replies, where the backend takes one.")] = 0,
    max_tokens: flags.MaxTokens = None,
    as_json: flags.Json = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write a CSV table.")] = None,
    show_all: Annotated[bool, Option("--all", help="Chart every option, not the top 30.")] = False,
    revision: flags.Revision = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    trust_remote_code: flags.TrustRemoteCode = False,
    base_url: flags.BaseUrl = None,
    concurrency: flags.Concurrency = 8,
    max_requests: flags.MaxRequests = None,
    timeout: flags.Timeout = 120,
    dry_run: flags.DryRun = False,
) -> None:
    """Give the probability of each answer to a prompt: exact wherever the model allows."""
    from lmchoice import api
    from lmchoice.answers.decoding import Decoding, standard_sweep
    from lmchoice.answers.question import typed_orders
    from lmchoice.answers.replies import Cost, RequestBudget
    from lmchoice.backends.access import LoadOptions
    from lmchoice.files import check_writable

    if is_open and (span or option or options_file):
        raise InputError("--open finds the answers itself: leave out the options")
    options: tuple[str, ...] = ()
    if not is_open:
        searched = tolerance is not None
        options = flags.options(
            span, option, options_file, searched=searched, labelled=bool(labels)
        )
    if sweep and decoding:
        given = " and ".join(f"--{name.replace('_', '-')}" for name in decoding)
        raise InputError(f"--sweep has its own settings: leave out {given}")
    setting = Decoding(**decoding, stack=cast(Any, stack))
    limits = concurrency, timeout, RequestBudget(max_requests)
    access = LoadOptions(revision, device, precision, trust_remote_code, base_url, None, *limits)
    if csv is not None:
        check_writable(csv, inputs=[options_file, Path(messages) if messages else None])

    deferred = api.DeferredModel(model, access)
    with redirect_stdout(sys.stderr):  # a model's own code may print
        results: list[Distribution] | Cost = api.sweep(
            deferred,
            flags.prompt(prompt, messages),
            None if is_open else options,
            decodings=standard_sweep(setting.stack) if sweep else setting,
            raw=raw,
            system=system,
            prefill=prefill,
            stop=stop or None,
            aliases=flags.aliases(alias, options_file, options),
            extract=extract,
            reply=cast(Any, reply),
            think=think,
            think_budget=think_budget or None,
            cue=cue,
            margin=margin,
            max_replies=max_replies,
            template_args=flags.template_args(template_arg),
            samples=samples,
            seed=seed,
            max_tokens=max_tokens,
            labels=cast(Any, labels),
            orders=cast(Any, typed_orders(orders)),
            tolerance=tolerance,
            max_nodes=max_nodes,
            dry_run=dry_run,
        )
    if not isinstance(results, Cost):
        _print(deferred.backend, results, as_json, show_all, csv)
    elif as_json:
        print_json({"model": model, **asdict(results)})
    elif results.requests or results.local_replies:
        print(f"This would send {results}.")
    else:
        print("No server would be sent anything.")


def _print(
    model: Backend, results: list[Distribution], as_json: bool, show_all: bool, csv: Path | None
) -> None:
    from lmchoice.answers.distribution import to_frame
    from lmchoice.answers.events import LINE_STOP
    from lmchoice.cli.chart import show
    from lmchoice.files import write_csv
    from lmchoice.views import wording

    notes = list(dict.fromkeys(text for d in results for text in wording.notes(d)))
    for text in notes:
        note(text)
    if as_json:
        first, prompt = results[0], results[0].prompt
        print_json(
            {
                **asdict(first.source),
                "prompt": {
                    "text": prompt.text,
                    "tokens": len(prompt.tokens) or None,
                    "raw": prompt.raw,
                },
                "stop": first.question.stop or (LINE_STOP if first.question.open else None),
                "labels": first.question.labels and first.question.answers,
                "notes": notes,
                "options": first.options,
                "results": [d.to_dict() for d in results],
            }
        )
    else:
        show(model, results, show_all)
    if csv is not None:
        write_csv(csv, to_frame(results))
