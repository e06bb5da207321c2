"""`lmchoice pick`"""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lmchoice.cli import flags
from lmchoice.cli.terminal import note, print_json
from lmchoice.errors import InputError


def pick(
    model: Annotated[str, Argument(metavar="MODEL", help="A Hugging Face id or a folder.")],
    prompt: Annotated[str, Argument(metavar="PROMPT", help="The user's message.")],
    span: flags.Range = None,
    option: flags.Options = None,
    options_file: flags.OptionsFile = None,
    raw: flags.Raw = False,
    system: flags.System = None,
    prefill: flags.Prefill = "",
    stop: flags.Stop = None,
    template_arg: flags.TemplateArgs = None,
    temperature: flags.Temperature = None,
    top_p: flags.TopP = None,
    top_k: flags.TopK = None,
    min_p: flags.MinP = None,
    stack: flags.Stack = "transformers",
    sweep: Annotated[bool, Option("--sweep", help="Use the 29 standard settings.")] = False,
    as_json: flags.Json = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write a CSV table.")] = None,
    show_all: Annotated[bool, Option("--all", help="Chart every option, not the top 30.")] = False,
    revision: flags.Revision = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    trust_remote_code: flags.TrustRemoteCode = False,
) -> None:
    """Give the exact probability of each answer to a prompt."""
    from lmchoice.answers import wording
    from lmchoice.answers.decoding import standard_sweep
    from lmchoice.answers.distribution import to_frame
    from lmchoice.api import ask
    from lmchoice.cli.chart import show
    from lmchoice.files import check_writable, write_csv

    options = flags.options(span, option, options_file)
    question = flags.question(prompt, options, raw, system, prefill, stop, template_arg)
    if sweep and any(each is not None for each in (temperature, top_p, top_k, min_p)):
        raise InputError("--sweep has its own settings: leave out --temperature and the filters")
    decoding = flags.decoding(temperature, top_p, top_k, min_p, stack)
    if csv is not None:
        check_writable(csv)

    with redirect_stdout(sys.stderr):  # a model's own code may print
        opened = flags.model(model, revision, device, precision, trust_remote_code)
        results = ask(opened, question, standard_sweep(decoding.stack) if sweep else [decoding])

    notes = list(dict.fromkeys(text for d in results for text in wording.notes(d)))
    for text in notes:
        note(text)
    if as_json:
        first = results[0]
        print_json(
            {
                **asdict(first.source),
                "prompt": {
                    "text": first.prompt.text,
                    "tokens": len(first.prompt.tokens),
                    "raw": first.prompt.raw,
                },
                "stop": question.stop,
                "notes": notes,
                "options": options,
                "results": [d.to_dict() for d in results],
            }
        )
    else:
        show(opened, results, show_all)
    if csv is not None:
        write_csv(csv, to_frame(results))
