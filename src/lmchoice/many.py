"""`lmchoice.pick_many`: a survey as a function."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from lmchoice.answers.decoding import Decoding, Stack
from lmchoice.answers.messages import Conversation, as_messages
from lmchoice.answers.question import Labels, Orders, ReplyMode, as_aliases, as_options
from lmchoice.answers.replies import Cost, RequestBudget
from lmchoice.api import with_dry_run
from lmchoice.backends.access import LoadOptions
from lmchoice.cluster import connect
from lmchoice.errors import InputError, LmchoiceError, ModelError
from lmchoice.results.results import Results
from lmchoice.runner.runner import Runner, RunOptions
from lmchoice.runner.studyfile import StudyFile
from lmchoice.store.folder import is_run_folder, memory_folder, open_folder, rescue
from lmchoice.studies.kinds import PathLike
from lmchoice.studies.running import Model, model_refs, write_report
from lmchoice.studies.surveys.collect import SurveyJob
from lmchoice.studies.surveys.reading import read_results, row_numbers, with_columns
from lmchoice.studies.surveys.schema import Survey

Prompts = Iterable[str | Conversation] | pd.DataFrame | PathLike
Options = Iterable[int | str]


@with_dry_run
def pick_many(
    model: Model | Sequence[Model],
    prompts: Prompts,
    options: Options | None = None,
    *,
    prompt: str | Conversation | Sequence[str] | None = None,
    truth: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    temperature: float = 1.0,
    top_p: float | None = None,
    top_k: int | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    stack: Stack = "transformers",
    decodings: Iterable[Decoding] | str | None = None,
    raw: bool = False,
    system: str | None = None,
    prefill: str = "",
    stop: str | Iterable[str] | None = None,
    aliases: Mapping[Any, int | str | Options] | None = None,
    extract: str | None = None,
    reply: ReplyMode | None = None,
    think: bool = False,
    think_budget: int | Iterable[int] | None = None,
    cue: str | None = None,
    margin: float | None = None,
    max_replies: int | None = None,
    template_args: Mapping[str, object] | None = None,
    samples: int | None = None,
    seed: int = 0,
    max_tokens: int | None = None,
    labels: Labels | None = None,
    orders: Orders | Literal["cheap"] | None = None,
    tolerance: float | None = None,
    max_nodes: int | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    base_url: str | None = None,
    concurrency: int = LoadOptions.concurrency,
    max_requests: int | None = None,
    timeout: float = LoadOptions.timeout,
    ray: str | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    **survey_keys: Any,
) -> Results | Cost:
    """`pick` for each of many prompts. Those that begin alike share the model's work.

    Args:
        model: What `load` gives, or a name; or a list of them.
        prompts: A list of texts or of conversations, a DataFrame, or the path of a table.
        options: Texts or integers, for every row that has none in a column `options`. With None
            and a list of prompts, or `open=True`, a search finds the most probable answers.
        prompt: A template: a text, or messages, in which {name} is a column. By default the column
            `prompt`, or else `messages`, holds each whole prompt. A list is the column `prompt`.
            Several texts are wordings, each of which is put to every row.
        truth: The column that holds each row's right option, or its score on the options' scale.
            Several columns are raters. A blank is an unlabelled row.
        out: A run folder. It gets a report, and the same call resumes from it. Without one,
            nothing is written.
        temperature: 0 is greedy.
        top_p: Keep the top tokens that hold this mass.
        top_k: Keep so many of the most probable tokens.
        min_p: Keep tokens at least this many times as probable as the best.
        repetition_penalty: Above 1, tokens of the prompt and the reply so far are less likely.
        stack: Whose order of filters to follow.
        decodings: Several settings, or "standard", in place of the temperature and filters.
        raw: Continue each prompt as it is, with no chat template.
        system: A system message. For a table it is a template too, as is the prefill.
        prefill: Text that begins each reply.
        stop: Count only the bare option, followed by one of these rules.
        aliases: Other names that count for an option, such as {"yes": ["yeah"]}.
        extract: Where a reply holds its answer. The reply is then free.
        reply: "direct" counts a reply that opens with an option, exactly. "free" estimates the
            final answer of whole replies. "auto" is direct if that covers half of the replies, and
            is the default for one setting of a chat with no stop rule or prefill.
        think: Let a reasoning model think first. The reply is then free.
        think_budget: The most tokens of thinking, 2,048 by default. Several give a curve.
        cue: A text such as "Verdict:", which is put after the model's reasons unless it writes
            that itself. The answer is scored there.
        margin: Take free replies until every 95% interval is within this of its middle. By default
            it is 0.05, and gives way to a small budget.
        max_replies: The most free replies to take; 10,000 if only `margin` is given.
        template_args: Arguments of the chat template.
        samples: Count so many replies to each prompt, whatever else is possible.
        seed: For replies, where the backend takes one.
        max_tokens: The longest that a reply may be.
        labels: "letters" or "numbers": the model answers with a label of the list at {options}.
        orders: "all" or a number. Each result is the mean over orders, and has an audit.
            "cheap" reorders a few rows, and corrects the rest by what those show.
        tolerance: Search every tokenisation, until at most this mass is unexplored.
        max_nodes: The most unfinished replies that each row's search reads.
        device: For a local model that is given by name, as in `load`.
        trust_remote_code: Run Python code that comes with such a model.
        base_url: Where a served model that is given by name is.
        concurrency: Its requests in flight at once.
        max_requests: Send it no more than this, retries included.
        timeout: Seconds to wait for one of its answers.
        ray: The address of a Ray cluster, for local models given by name.
        quiet: Show no progress and no notes.
        dry_run: Compute nothing, and give the `Cost` of what would still be sent or sampled.
        **survey_keys: Any other key of a survey, such as `groups`, `cluster`, `option_columns`,
            `option_template`, `tie`, `systems` or `respondent`.
    """
    _check_names(survey_keys)
    models = model_refs(model)
    if any(ref.loaded for ref in models) and (device, base_url, max_requests) != (
        "auto",
        None,
        None,
    ):
        raise InputError("for a loaded model, give device, base_url and max_requests to `load`")
    texts = {"prompt": prompt, "system": system, "prefill": prefill or None, "raw": raw}
    keys: dict[str, Any] = {"kind": "survey", "stop": stop, "extract": extract}
    keys |= {"labels": labels, "orders": orders}
    keys |= {"seed": seed, "max_tokens": max_tokens, "samples": samples, "sampled": bool(samples)}
    keys |= {"reply": reply, "think": think, "cue": cue, "margin": margin}
    keys |= {"max_replies": max_replies, "think_budget": think_budget}
    keys |= {"tolerance": tolerance, "max_nodes": max_nodes}
    one = Decoding(temperature, top_p, top_k, min_p, stack, repetition_penalty)
    keys |= _decoding_keys(one, decodings)
    keys |= _option_keys(options, aliases, labels is not None)
    given, survey = _survey(prompts, texts, truth, keys | survey_keys)
    survey = survey.model_copy(update={"template_args": dict(template_args or {})})
    limits = concurrency, timeout, RequestBudget(max_requests)
    access = LoadOptions(None, device, "auto", trust_remote_code, base_url, None, *limits)
    if dry_run and out is not None and not is_run_folder(Path(out)):
        out = None
    opened = memory_folder("survey") if out is None else open_folder(Path(out), create="survey")
    with connect(ray) as cluster, opened as folder:
        runner = Runner(folder, survey.precision, RunOptions(access, quiet=quiet, cluster=cluster))
        job = SurveyJob(survey, runner, models, notes_unused=False)
        if dry_run:
            return _cost(job, runner)
        folder.manifest.contents = _collected(job, runner)
        if out is not None:
            folder.save_manifest()
            write_report(folder)
        results = _with_questions(read_results(folder), job)
    for note in results.notes:
        runner.progress.say(note)
    return with_columns(results, job.given if given is None else given)


def _check_names(survey_keys: Iterable[str]) -> None:
    known = [*inspect.signature(pick_many).parameters, *Survey.model_fields]
    for name in (name for name in survey_keys if name not in known):
        [nearest] = get_close_matches(name, known, n=1, cutoff=0)
        raise InputError(f"pick_many has no keyword {name!r}; did you mean {nearest!r}?")


def _decoding_keys(one: Decoding, several: Iterable[Decoding] | str | None) -> dict[str, Any]:
    if several is None:
        return {"decodings": [one.to_dict()], "stack": one.stack}
    if not one.is_prior:
        raise InputError("give either decodings, or the temperature and filters")
    if isinstance(several, str):
        return {"decodings": several, "stack": one.stack}
    listed = list(several)
    stacks = {d.stack for d in listed if isinstance(d, Decoding)} - {Decoding.stack} or {one.stack}
    if len(stacks | {d.stack for d in listed if isinstance(d, Decoding) and d.filters}) > 1:
        raise InputError("the decodings must all have one stack")
    entries = [d.to_dict() if isinstance(d, Decoding) else d for d in listed]
    return {"decodings": entries, "stack": stacks.pop()}


def _option_keys(
    options: Options | None, aliases: Mapping[Any, Any] | None, labelled: bool
) -> dict[str, Any]:
    if options is None:
        return {"aliases": aliases}
    listed = as_options(options, labelled=labelled)
    named = {
        o: names for o, names in zip(listed, as_aliases(aliases, listed), strict=False) if names
    }
    if isinstance(options, range) and options.step == 1:
        return {"range": [options[0], options[-1]], "aliases": named}
    return {"options": listed, "aliases": named}


def _survey(
    prompts: Prompts, texts: dict[str, Any], truth: str | Sequence[str] | None, keys: dict[str, Any]
) -> tuple[pd.DataFrame | None, Survey]:
    """The survey; and, for a list of prompts, the column to give back beside the results."""
    given, table = None, prompts
    if not isinstance(prompts, pd.DataFrame | str | os.PathLike):
        given = table = _as_column(prompts)
        keys.setdefault("open", not keys.keys() & {"options", "range", "options_file"})
        if texts["prompt"] is None and not keys.get("wordings"):
            table, texts = _as_whole_prompts(given["prompt"].tolist(), texts)
    elif isinstance(prompts, str) and not os.path.exists(prompts):  # noqa: PTH110 (it may be too long)
        raise InputError(f"there is no file {prompts!r:.60}; for one prompt, use `pick` or a list")
    if truth is not None:
        keys["truth"] = truth
    # None is each keyword's default, which a folder of format 1 must not take for a choice.
    study = {key: value for key, value in (keys | texts).items() if value is not None}
    return given, StudyFile.of(study | {"table": [table]}, "pick_many").validate(Survey, {}, {})


def _as_column(prompts: object) -> pd.DataFrame:
    if isinstance(prompts, Mapping) or not isinstance(prompts, Iterable):
        raise InputError(
            f"prompts must be a list, a DataFrame or a table's path; got {type(prompts).__name__}"
        )
    column = prompts if isinstance(prompts, pd.Series) else pd.Series(list(prompts), dtype=object)
    if column.empty:
        raise InputError("there are no prompts")
    return column.to_frame("prompt")


def _as_whole_prompts(
    prompts: list[Any], texts: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Each goes to the model as `pick` would send it: nothing in it is a placeholder or padding."""
    conversations = []
    for number, prompt in enumerate(prompts, 1):
        if isinstance(prompt, Mapping):
            raise InputError(
                f"prompt {number} is a dict: put rows in a DataFrame, and a conversation in a list"
            )
        try:
            turns = [("user", prompt)] if isinstance(prompt, str) else as_messages(prompt)
        except InputError as error:
            raise InputError(f"prompt {number}: {error}") from None
        conversations.append([{"role": role, "content": content} for role, content in turns])
    return pd.DataFrame({"messages": conversations}), texts | {"literal": True}


def _cost(job: SurveyJob, runner: Runner) -> Cost:
    costs = job.costs()
    if runner.errors:
        raise runner.errors[0]
    return sum(costs.values(), Cost())


def _collected(job: SurveyJob, runner: Runner) -> dict[str, Any]:
    """A model's own error is raised as it is. Replies that were paid for are never dropped."""
    try:
        contents = job.collect()
    except (LmchoiceError, KeyboardInterrupt) as error:
        cause = runner.errors[0] if runner.errors and isinstance(error, ModelError) else error
    else:
        if not runner.errors:
            return contents
        cause = runner.errors[0]
    if runner.has_bought and not runner.folder.is_on_disk:
        cause.add_note(
            f"What has arrived is kept. To resume, pass out={str(rescue(runner.folder))!r}"
        )
    raise cause from cause.__cause__


def _with_questions(results: Results, job: SurveyJob) -> Results:
    """A folder holds a stand-in for each row's prompt, and here the real one is at hand."""
    prompt, places = cache(job.rows.prompt), row_numbers(results, len(job.rows.rows)).tolist()
    wordings = results.lines.get("wording", [None] * len(places))
    found = [
        replace(d, question=replace(d.question, prompt=prompt(row, wording)))
        for d, row, wording in zip(results.found, places, wordings, strict=True)
    ]
    return replace(results, found=found)
