"""What many rows have in common: their options, and how an answer to them is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from lmchoice.answers.orders import design_of, fixing_option
from lmchoice.answers.question import (
    OPTIONS_HERE,
    Aliases,
    Prompt,
    Question,
    as_aliases,
    as_options,
    integer_range,
)
from lmchoice.errors import InputError
from lmchoice.options_file import as_typed, read_aliases, read_options
from lmchoice.studies.surveys import lists
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.sheet import Column, Place, Sheet


@dataclass(frozen=True, slots=True)
class Form:
    options: tuple[str, ...]
    scores: tuple[float, ...] | None
    prefilled: bool
    aliases: Aliases = ()
    showings: int = 1  # how many prompts a row was put in
    sampled_orders: bool = False  # under `orders: cheap`, its rows are among the few reordered

    def question(self, survey: Survey) -> Question:
        """With a stand-in for the prompt: enough to show the options, and to read results."""
        prefill = (survey.prefill or "its own") if self.prefilled else ""
        orders = survey.orders
        if orders == "cheap":
            orders = len(self.options) - bool(survey.tie) if self.sampled_orders else None
        return Question(
            Prompt(
                OPTIONS_HERE, survey.raw, None, prefill, think=survey.think, cue=survey.cue or ""
            ),
            self.options,
            survey.stop,
            survey.labels,
            orders,
            open=survey.open,
            aliases=self.aliases,
            extract=survey.extract,
            reply=survey.reply,
            option_template=survey.option_template,
            ends_in_tie=survey.tie is not None,
            separate_labels=survey.separate_labels and not survey.is_cheap,
        )


class Names:
    """Finds options by their text or an alias. Letter case counts only if it must."""

    def __init__(self, options: Sequence[str], aliases: Aliases = ()) -> None:
        self._options = options
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, set[int]] = {}
        others = ((place, name) for place, names in enumerate(aliases) for name in names)
        for place, name in (*enumerate(options), *others):
            self._exact.setdefault(as_typed(name), []).append(place)
            self._loose.setdefault(as_typed(name).casefold(), set()).add(place)

    def places(self, name: str) -> tuple[int, ...]:
        """More than one only for options that are alike."""
        name = as_typed(name)
        places = self._exact.get(name) or sorted(self._loose.get(name.casefold(), ()))
        return tuple(places) if len({self._options[place] for place in places}) == 1 else ()

    def place(self, name: str) -> int:
        if not (places := self.places(name)):
            raise InputError(self.lacking(name))
        if len(places) > 1:
            raise InputError(f"{name!r:.60} is the text of more than one option")
        return places[0]

    def lacking(self, name: str) -> str:
        listed = [f"{option!r:.30}" for option in self._options[:8]]
        more = ", ..." if len(self._options) > 8 else ""
        return f"{as_typed(name)!r:.60} is not one of the options: {', '.join(listed)}{more}"


class Forms:
    """Reads each row's form from its cells and the survey's keys."""

    def __init__(self, survey: Survey, sheet: Sheet) -> None:
        self._survey = survey
        self.usual = _usual_options(survey)
        self.options_column, self.option_columns, self._may_skip = _own_options(survey, sheet)
        self._scores, self._aliases = sheet.playing("scores"), sheet.playing("aliases")
        self._usual_aliases: list[tuple[str, Sequence[str]]] = [*survey.aliases.items()]
        if survey.options_file and not survey.labels:
            self._usual_aliases += read_aliases(Path(survey.options_file)).items()
        self._unmatched = dict.fromkeys(survey.aliases)
        self._numbers: dict[Form, int] = {}
        self._number = lru_cache(1024)(self._number)  # type: ignore[method-assign]
        self.all: list[Form] = []

    def number_at(self, place: Place, prefilled: bool) -> int:
        """Where the row's form is in `all`."""
        listed = tuple(column[place] for column in self.option_columns if column[place])
        if not self._may_skip and not all(
            c[place] for c in self.option_columns[: max(len(listed), 2)]
        ):
            raise InputError("an option is blank; only the last of three or more may be")
        columns = self.options_column, self._scores, self._aliases
        options, scores, aliases = (column[place] if column else "" for column in columns)
        return self._number(listed, options, scores, aliases, prefilled)

    def with_sampled_orders(self, number: int) -> int:
        """Where that form is in `all`, for rows that `orders: cheap` reorders."""
        return self._added(replace(self.all[number], sampled_orders=True))

    def check_aliases_used(self) -> None:
        if self._unmatched:
            raise InputError(
                f"`aliases` names {next(iter(self._unmatched))!r:.60}, which is no row's option"
            )

    def notes(self, used: Sequence[int]) -> Iterator[str]:
        """`used` has the number of each row's form."""
        asked = self._survey.is_reordered
        fixing = [fixing_option(form.question(self._survey), asked=asked) for form in self.all]
        if kept := [fixing[number] for number in used if fixing[number]]:
            yield (
                f"{len(kept):,} of the rows keep the order of their options, and have no audit: "
                f"an option such as {kept[0]!r:.60} points at others by their place."
            )

    def _number(
        self, listed: tuple[str, ...], cell: str, scored: str, aliased: str, prefilled: bool
    ) -> int:
        options = self.usual
        if self._survey.open:
            options = ()
        elif listed or cell:
            options = lists.options(listed or lists.option_texts(cell), bool(self._survey.labels))
        if options is None:
            raise InputError(
                "there are no options: give a column `options`, name `option_columns`, or set them "
                "in the study"
            )
        if self._survey.is_pairwise and len(options) != 2:
            raise InputError(f"a pair is two responses, and here there are {len(options)} options")
        if (tie := self._survey.tie) is not None:
            options = as_options([*options, tie], labelled=bool(self._survey.labels))
        aliases = self._read_aliases(options, aliased)
        scores = self._read_scores(options, scored) or None
        return self._added(Form(options, scores, prefilled, aliases))

    def _added(self, form: Form) -> int:
        form = replace(form, showings=len(design_of(form.question(self._survey)).showings))
        if self._numbers.setdefault(form, len(self.all)) == len(self.all):
            self.all.append(form)
        return self._numbers[form]

    def _read_aliases(self, options: tuple[str, ...], cell: str) -> Aliases:
        """The row's own, beside those of the survey for any option that the row has."""
        if not (cell or self._usual_aliases):
            return ()
        names = Names(options)
        usual = [(option, others) for option, others in self._usual_aliases if names.places(option)]
        given: dict[str, list[str]] = {}
        for option, others in (*usual, *lists.aliases(cell)):
            self._unmatched.pop(option, None)
            given.setdefault(options[names.place(option)], []).extend(map(as_typed, others))
        return as_aliases(given, options)

    def _read_scores(self, options: tuple[str, ...], cell: str) -> tuple[float, ...] | None:
        scores = self._survey.scores or lists.own_scores(options, self._survey.ordinal)
        if self._scores and cell:
            if isinstance(given := lists.split(cell), dict):
                names = Names(options)
                placed = {names.place(option): score for option, score in given.items()}
                given = [placed[place] for place in sorted(placed)]
            scores = lists.numbers(given, self._scores.table.stored.number, "scores")
        if scores is not None and len(scores) != len(options):
            raise InputError(f"there are {len(options)} options and {len(scores)} scores")
        return scores


def _own_options(survey: Survey, sheet: Sheet) -> tuple[Column | None, list[Column], bool]:
    """A column of lists, or a column for each option; and whether a blank among those is skipped.

    The layouts of benchmarks are looked for only if the options are nowhere else.
    """
    if survey.option_columns:
        return None, [sheet.column(c, "`option_columns`") for c in survey.option_columns], False
    column = sheet.playing("options")
    numbered = [] if column else sheet.option_columns()
    if column or numbered or survey.options or survey.range or survey.options_file or survey.open:
        return column, numbered, True
    if sheet.has("choices"):
        return sheet.column("choices", "options"), [], True
    return None, (lettered := sheet.lettered_columns()), not lettered


def _usual_options(survey: Survey) -> tuple[str, ...] | None:
    if survey.range:
        return as_options(integer_range(*survey.range))
    return read_options(Path(survey.options_file)) if survey.options_file else survey.options
