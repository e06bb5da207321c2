"""A decision study as cells: assessments first, and then the menus that show them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.replies import Request, Sampling, as_budgets
from lmchoice.decisions.data import CONTEXTS, Context
from lmchoice.errors import InputError
from lmchoice.runner.cells import AskCell, TextCell
from lmchoice.runner.models import ModelRef
from lmchoice.runner.settings import fill, placeholders_in
from lmchoice.studies.decisions.design import Shown, in_orders, presentations
from lmchoice.studies.decisions.schema import MAX_PRESENTATIONS, DecisionStudy, Texts
from lmchoice.studies.decisions.stimuli import Stimuli


@dataclass(frozen=True)
class Arm:
    """One model under one prompt."""

    model: ModelRef
    prompt: str
    texts: Texts
    exact: bool  # its choices are scored, after any thinking, and not counted


@dataclass(frozen=True)
class Block:
    """One context's presentations to one arm, with one set of option texts."""

    arm: Arm
    context: Context
    form: str  # "numbers" or "words" for lotteries; "assessed" for items
    assessed_at: float | None
    temperatures: tuple[float, ...]
    cells: list[AskCell | None]  # for each presentation; None if an assessment is missing


@dataclass(frozen=True)
class Questions:
    study: DecisionStudy
    stimuli: Stimuli

    @cached_property
    def shown(self) -> dict[Context, list[Shown]]:
        study, found = self.study, {}
        for context, names in self.stimuli.names.items():
            like: Context = "risky" if study.matched else context
            lotteries = self.stimuli.lotteries if like == "risky" else None
            seed = study.seed, CONTEXTS.index(like)
            if own := self.stimuli.menus.get(like):
                found[context] = in_orders(own, study.orders, seed)
            else:
                found[context] = presentations(
                    len(names), study.menus, study.sizes, study.orders, seed, lotteries
                )
        conditions = len(study.models) * len(study.prompts) * len(study.temperatures)
        if conditions * max(map(len, found.values())) > MAX_PRESENTATIONS:
            raise InputError(f"the limit is {MAX_PRESENTATIONS:,} presentations of each context")
        return found

    @property
    def frozen_at(self) -> float:
        return min(self.study.temperatures)

    @property
    def assessed_at(self) -> list[float]:
        if "uncertain" not in self.shown:
            return []
        return (
            [self.frozen_at]
            if self.study.assessments == "frozen"
            else sorted(self.study.temperatures)
        )

    def check_texts(self) -> None:
        for variant in self.study.prompts:
            texts = self.study.texts(variant)
            if "risky" in self.shown:
                self.stimuli.stated(texts, in_words=False)
            needed = (
                {"assess": texts.assess, "choose": texts.choose}
                if "uncertain" in self.shown
                else {}
            )
            for key, text in (needed or {"choose": texts.choose_lottery or texts.choose}).items():
                if not text:
                    raise InputError(f"the prompt {variant.name!r} needs `{key}`, or the task does")

    def assessments(self, arms: Sequence[Arm]) -> dict[tuple[Arm, float, int], TextCell]:
        study, cells = self.study, {}
        for arm, temperature, (item, text) in product(
            arms, self.assessed_at, enumerate(self.stimuli.items)
        ):
            asked = fill(arm.texts.assess or "", {"item": text})
            prompt = Prompt(asked, False, arm.texts.system, "", study.template_args)
            request = Request(prompt, Decoding(temperature), study.assessment_tokens, study.seed)
            cells[arm, temperature, item] = TextCell(arm.model, request)
        return cells

    def risky(self, arms: Sequence[Arm]) -> Iterator[Block]:
        forms = ("numbers", "words")[: 1 + self.study.words] if "risky" in self.shown else ()
        for arm, form in product(arms, forms):
            if form == "numbers" or "outcomes" in placeholders_in(arm.texts.option or "{outcomes}"):
                texts = self.stimuli.stated(arm.texts, in_words=form == "words")
                yield self._block(arm, "risky", form, None, self.study.temperatures, texts)

    def uncertain(
        self, arms: Sequence[Arm], said: Mapping[tuple[Arm, float, int], str]
    ) -> Iterator[Block]:
        for arm, at in product(arms, self.assessed_at):
            # One exact pass gives every temperature, so there the frozen set costs nothing more.
            everywhere = at == self.frozen_at and (
                (arm.exact and not self._deliberates(arm))
                or self.study.assessments != "regenerated"
            )
            texts = [said.get((arm, at, item), "") for item in range(len(self.stimuli.items))]
            yield self._block(
                arm,
                "uncertain",
                "assessed",
                at,
                self.study.temperatures if everywhere else (at,),
                texts,
            )

    def _deliberates(self, arm: Arm) -> bool:
        return self.study.think or bool(arm.texts.cue)

    def _sampling(self, arm: Arm, seed: int) -> Sampling:
        """A fixed number of traces, so that the choices do not decide how many there are."""
        study = self.study
        budgets = as_budgets(study.think_budget, study.think)
        if arm.exact and self._deliberates(arm):
            return Sampling(None, seed, study.max_tokens, budgets, 0, study.traces)
        return Sampling(None if arm.exact else study.samples, seed, study.max_tokens, budgets)

    def _block(
        self,
        arm: Arm,
        context: Context,
        form: str,
        assessed_at: float | None,
        temperatures: Sequence[float],
        texts: Sequence[str],
    ) -> Block:
        study, own = self.study, arm.texts
        template = (own.choose_lottery if context == "risky" else None) or own.choose or ""
        temperatures = tuple(sorted(temperatures))
        decodings = tuple(map(Decoding, temperatures))
        repeats: Counter[str] = Counter()
        cells: list[AskCell | None] = []
        for shown in self.shown[context]:
            labels = tuple(str(number) for number in range(1, len(shown) + 1))
            options = "\n".join(
                f"{label}. {texts[i]}" for label, i in zip(labels, shown, strict=True)
            )
            prompt = Prompt(
                fill(template, {"options": options}),
                False,
                own.system,
                own.prefill or "",
                study.template_args,
                think=study.think,
                cue=own.cue or "",
            )
            # The same prompt again must get replies of its own, not the stored ones.
            seed = (study.seed * 1_000_003 + repeats[options]) % 2**63
            repeats[options] += 1
            sampling = self._sampling(arm, seed)
            question = Question(prompt, labels, None if own.cue else study.stop)
            cell = AskCell(arm.model, question, decodings, sampling)
            cells.append(cell if all(texts[i] for i in shown) else None)
        return Block(arm, context, form, assessed_at, temperatures, cells)
