"""`lmchoice draw`"""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any, cast

from typer import Argument, Option

from lmchoice.cli import flags
from lmchoice.cli.terminal import note, print_json
from lmchoice.errors import InputError


@flags.with_decoding_flags
def draw(
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="Leave it out to draw from the target.")
    ] = None,
    prompt: Annotated[str | None, Argument(metavar="PROMPT")] = None,
    *,
    messages: flags.Messages = None,
    span: flags.Range = None,
    option: flags.Options = None,
    options_file: flags.OptionsFile = None,
    alias: flags.Alias = None,
    count: Annotated[int, Option("--count", "-n", metavar="N", help="How many draws.")] = 1,
    seed: Annotated[int | None, Option(metavar="S", help="[default: a fresh one, printed]")] = None,
    target: Annotated[
        str | None, Option(metavar="W,W,...", help="A weight for each option.  [default: uniform]")
    ] = None,
    raw: flags.Raw = False,
    system: flags.System = None,
    prefill: flags.Prefill = "",
    stop: flags.Stop = None,
    template_arg: flags.TemplateArgs = None,
    decoding: flags.DecodingValues,
    stack: flags.Stack = "transformers",
    as_json: flags.Json = False,
    revision: flags.Revision = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    trust_remote_code: flags.TrustRemoteCode = False,
    base_url: flags.BaseUrl = None,
) -> None:
    """Take seeded draws from a model's valid answers, or from the target itself."""
    from lmchoice import api
    from lmchoice.answers import draws
    from lmchoice.answers.decoding import Decoding
    from lmchoice.answers.distribution import LOW_MASS
    from lmchoice.backends.access import LoadOptions
    from lmchoice.views import wording

    options = flags.options(span, option, options_file)
    weights = None if target is None else cast(list[float], target.split(","))
    draws.check_request(len(options), count, seed, weights)
    setting = Decoding(**decoding, stack=cast(Any, stack))
    d = None
    if model is not None:
        if prompt is None and messages is None:
            raise InputError(
                "give a PROMPT after the MODEL (or --messages), or neither to draw from the target"
            )
        access = LoadOptions(revision, device, precision, trust_remote_code, base_url)
        with redirect_stdout(sys.stderr):  # a model's own code may print
            [d] = api.sweep(
                api.DeferredModel(model, access),
                flags.prompt(prompt, messages),
                options,
                decodings=setting,
                raw=raw,
                system=system,
                prefill=prefill,
                stop=stop or None,
                aliases=flags.aliases(alias, options_file, options),
                template_args=flags.template_args(template_arg),
            )
        for text in wording.notes(d):
            note(text)
    elif messages is not None:
        raise InputError("--messages needs a MODEL; draws from the target have no prompt")
    elif decoding:
        raise InputError("decoding settings need a MODEL; draws from the target have none")

    drawn = draws.draw(options if d is None else d, count, seed=seed, target=weights)
    if as_json:
        about = {"model": model, "options": options, "distribution": d and d.to_dict()}
        print_json({**vars(drawn), **about})
        return
    shown = {each: wording.printable(each) for each in options}
    print("\n".join(map(shown.__getitem__, drawn.answers)))
    if d is not None:
        rare = ", so these answers are rare in its real replies" if d.valid_mass < LOW_MASS else ""
        note(
            f"The model's distribution is {d.kind}. Its valid mass is "
            f"{wording.mass(d.valid_mass)}{rare}."
        )
    note(
        f"Drawn from the {drawn.source} with seed {drawn.seed}. TV from the target: "
        f"{drawn.source_tv:.3f} for its distribution, {drawn.observed_tv:.3f} for these draws, "
        f"and {drawn.noise_tv:.3f} on average for as many draws from the target."
    )
