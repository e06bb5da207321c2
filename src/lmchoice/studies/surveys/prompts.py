"""A row's prompt, from the survey's texts and the row's cells."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from lmchoice.answers.messages import Message, as_messages
from lmchoice.answers.question import OPTIONS_HERE, Prompt, with_options
from lmchoice.errors import InputError
from lmchoice.runner.settings import fill, literals_in, placeholders_in
from lmchoice.studies.surveys import lists
from lmchoice.studies.surveys.schema import Survey
from lmchoice.studies.surveys.sheet import Column, Place, Sheet
from lmchoice.tables import column_key

_LIKE_A_NAME = re.compile(r" ?[^\W\d][\w .-]{0,60}")
_LIST_LINE = re.compile(r"^\{options\}(?=[ \t]*$)", re.MULTILINE)


class Prompts:
    """A cell goes in as it is, unless its column is a template, or the only place for the list."""

    def __init__(self, survey: Survey, sheet: Sheet) -> None:
        self._survey, self._sheet = survey, sheet
        self._texts = survey.texts
        self.conversations = self._conversations()
        if self.conversations:
            self._texts["prompt"] = ""
        self._names = {
            part: [] if survey.literal else self._names_in(text)
            for part, text in self._texts.items()
        }
        self.columns = {
            name: sheet.column(name, f"{{{name}}} in the {part}", trimmed=False)
            for part, names in self._names.items()
            for name in names
        }
        self._templates = self._read_templates()
        self._listing = self._listing_columns()

    def whole(self, part: str) -> str | None:
        """The name of the column whose cells are all of that text, if there is one."""
        name = self._texts[part].strip()[1:-1]
        return name if self._names[part] == [name] else None

    def cells(self, place: Place) -> list[tuple[str, str]]:
        """All that a row puts into its prompt, by column. One user message is as its text."""
        cells = [(column_key(n), column[place].strip()) for n, column in self.columns.items()]
        if self.conversations:
            turns = self._turns(place)
            cells.append(
                (
                    "prompt",
                    turns[0].content.strip() if len(turns) == 1 else repr([*map(tuple, turns)]),
                )
            )
        return sorted(cells)

    def writer(self, place: Place) -> Callable[[str], Prompt]:
        """A function from the list of options to the row's prompt."""
        return partial(self._prompt, place)

    def notes(self) -> Iterator[str]:
        """Whatever looks like a placeholder, and is sent as text."""
        for part, text in () if self._survey.literal else self._texts.items():
            for name in dict.fromkeys(filter(self._sheet.has, literals_in(text))):
                yield (
                    f"{{{{{name}}}}} in the {part} is sent as the text {{{name}}}. For the "
                    "column's value, use single braces."
                )
            for name in dict.fromkeys(placeholders_in(text, _is_like_a_name)):
                if name != "options" and name not in self.columns:
                    yield f"{{{name}}} in the {part} names no column, so it is sent as it is."
        wholes = set(map(self.whole, self._texts))
        for name, column in self.columns.items():
            blanks = sum(not cell.strip() for cell in column.cells)
            if blanks and name not in wholes:
                yield f"{{{name}}} is blank in {blanks:,} of the rows of {column.table.source}."
            if self._survey.templates is None:
                yield from self._unfilled(name, column)

    def _unfilled(self, name: str, column: Column) -> Iterator[str]:
        inner = (held for cell in column.cells for held in placeholders_in(cell, self._sheet.has))
        if held := next((n for n in inner if n != "options" and self._sheet.has(n)), None):
            yield (
                f"Cells of {name!r} hold {{{held}}}, which is sent as it is. To fill it, set "
                f"`templates: [{name}]`; to keep it without this note, `templates: []`."
            )
        if name not in self._listing:
            return
        inline = [cell.count(OPTIONS_HERE) for cell in column.cells if not _LIST_LINE.search(cell)]
        expected = 1 if self._survey.labels or self._survey.orders else 0
        if max(inline, default=0) > expected:
            taken = "becomes the list of options" if self._listing[name] else "is sent as it is"
            yield (
                f"{{options}} within a line of {name!r} {taken}. Say which is meant: "
                f"`templates: [{name}]` for the list, or `templates: []` for the text."
            )

    def _conversations(self) -> Column | None:
        """The column of messages, if one holds each whole prompt."""
        survey, sheet = self._survey, self._sheet
        whole = survey.prompt.strip()[1:-1]
        if placeholders_in(survey.prompt, sheet.has) == [whole] and sheet.holds_lists(whole):
            return sheet.column(whole, "the prompt")
        is_unsaid = "prompt" not in survey.model_fields_set and not sheet.has("prompt")
        return sheet.playing("messages") if is_unsaid or "messages" in survey.columns else None

    def _turns(self, place: Place) -> list[Message]:
        assert self.conversations is not None
        cell = self.conversations[place]
        return as_messages(cell if (value := lists.literal(cell)) is None else value)

    def _prompt(self, place: Place, listed: str) -> Prompt:
        survey, texts = (
            self._survey,
            {part: self._text(part, place, listed) for part in self._texts},
        )
        text, system, prefill, *contents = texts.values()
        turns = [Message(t.role, c) for t, c in zip(survey.history, contents, strict=True)]
        if not self.conversations:
            reasoning = survey.think, survey.cue or ""
            return Prompt(
                text,
                survey.raw,
                system or None,
                prefill,
                survey.template_args,
                (*turns,),
                *reasoning,
            )
        own = [Message(role, with_options(content, listed)) for role, content in self._turns(place)]
        return Prompt.of(
            own[0].content if survey.raw and len(own) == 1 else [*turns, *own],
            raw=survey.raw,
            system=system or None,
            prefill=prefill,
            template_args=survey.template_args,
            think=survey.think,
            cue=survey.cue,
        )

    def _text(self, part: str, place: Place, listed: str) -> str:
        if self._survey.literal:
            return with_options(self._texts[part], listed)
        cells = {name: self._cell(part, name, place, listed) for name in self._names[part]}
        return fill(self._texts[part], cells | {"options": listed})

    def _cell(self, part: str, name: str, place: Place, listed: str) -> str:
        cell, raw = self.columns[name][place], self._survey.raw
        if not (raw and part == "prompt" and name == self.whole(part)):
            cell = _trimmed(cell, keeps_breaks=raw or part == "prefill")
        if name in self._templates:
            values = {inner: _trimmed(self.columns[inner][place]) for inner in self._names_in(cell)}
            return fill(cell, values | {"options": listed})
        if name in self._listing and _LIST_LINE.search(cell):
            return listed.join(with_options(text, OPTIONS_HERE) for text in _LIST_LINE.split(cell))
        return with_options(cell, listed) if self._listing.get(name) else cell

    def _names_in(self, template: str) -> list[str]:
        names = dict.fromkeys(placeholders_in(template, self._sheet.has))
        return [name for name in names if name != "options"]

    def _read_templates(self) -> set[str]:
        """The placeholders whose cells are templates. The columns that they use join `columns`."""
        wanted = {column_key(name): name for name in self._survey.templates or ()}
        templates = {name for name in self.columns if column_key(name) in wanted}
        if unused := sorted(wanted.keys() - set(map(column_key, templates))):
            raise InputError(f"`templates` names {wanted[unused[0]]!r}, which no prompt uses")
        for name in sorted(templates):
            column = self.columns[name]
            for row, cell in zip(column.table.frame.index, column.cells, strict=True):
                for inner in (n for n in self._names_in(cell) if n not in self.columns):
                    wanted_by = f"{column.table.source}, row {row}: {{{inner}}} in {name!r}"
                    self.columns[inner] = self._sheet.column(inner, wanted_by, trimmed=False)
                    self._sheet.in_prompt.add(column_key(inner))
        return templates

    def _listing_columns(self) -> dict[str, bool]:
        """Columns of whole prompts, if only they can say where the list goes.

        A line that is {options} alone becomes the list. In a cell with no such line, {options}
        does so only if every cell of the column holds it, which is the value here.
        """
        listed = any("options" in placeholders_in(text) for text in self._texts.values())
        if listed or self._survey.templates is not None:
            return {}
        return {
            name: all(OPTIONS_HERE in cell for cell in self.columns[name].cells)
            for name in map(self.whole, self._texts)
            if name is not None
        }


def _is_like_a_name(text: str) -> bool:
    return bool(_LIKE_A_NAME.fullmatch(text))


def _trimmed(cell: str, *, keeps_breaks: bool = False) -> str:
    """Without the padding round it. The indent of a first line of code is not padding."""
    if not (body := cell.strip()):
        return ""
    before, after = cell[: len(cell) - len(cell.lstrip())], cell[len(cell.rstrip()) :]
    indent = before.rpartition("\n")[2]
    is_code = "\n" in body or ((len(indent) >= 4 or "\t" in indent) and not after.strip("\n"))
    if not (keeps_breaks and "\n" in before):
        before = indent if is_code else ""
    return before + body + (after if keeps_breaks and "\n" in after else "")
