"""Options from a file."""

import unicodedata
from pathlib import Path

from lmchoice.answers.question import MAX_OPTIONS, as_options
from lmchoice.errors import ColumnError, InputError

_TABLES = {".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".json", ".jsonl"}


def read_options(path: Path) -> tuple[str, ...]:
    """One option a line, or a table's `option` column. Blanks and outer spaces do not count."""
    from lmchoice.tables import decode, read_bytes, read_table

    if path.suffix.lower() in _TABLES:
        try:
            cells = read_table(path, ["option"]).text("option", blanks=True).tolist()
        except ColumnError as error:
            hint = "A bare list, one option a line, goes in a .txt file"
            raise InputError(f"{error}. {hint}") from error
    else:
        text = decode(read_bytes(path), str(path))
        if text.count("\n") > 10 * MAX_OPTIONS:
            raise InputError(f"{path} has too many lines; the limit is {MAX_OPTIONS:,} options")
        cells = text.splitlines()
    try:
        return as_options(filter(None, map(as_typed, cells)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_aliases(path: Path) -> dict[str, list[str]]:
    """Each option's other names, from a table's `aliases` column, with | between them."""
    from lmchoice.tables import read_table

    if path.suffix.lower() not in _TABLES:
        return {}
    table = read_table(path, ["option"], may_have=["aliases"])
    if not table.has("aliases"):
        return {}
    rows = zip(table.text("option", blanks=True), table.text("aliases", blanks=True), strict=True)
    return {
        as_typed(option): list(filter(None, map(as_typed, cell.split("|"))))
        for option, cell in rows
        if cell
    }


def as_typed(cell: str) -> str:
    """Editors slip in no-break spaces and decomposed accents, which a model would never write."""
    return unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
