"""Valid YAML that is unlikely to say what its writer meant: a text cut at a # or a comma."""

import re
from collections.abc import Sequence

import yaml

# The keys, in any kind of study, that hold text for a model or from one.
_TEXT_KEYS = frozenset(
    {"prompt", "system", "prefill", "options", "aliases", "extract", "target", "rows"}
    | {"chat", "base", "assess", "choose"}
)
_COMMENT = re.compile(r"([ \t]+)#(\S?)")
_COLON = re.compile(r"\s*:")
_NUMBER = re.compile(r"[+-]?[0-9.]+")


def pitfall(node: yaml.Node, source: str, place: Sequence[str | int]) -> str | None:
    """What is doubtful about `node` itself, if anything. `place` is its path in `source`."""
    if isinstance(node, yaml.ScalarNode):
        return _cut_by_comment(node, source, place) if node.style is None else None
    if not getattr(node, "flow_style", False):
        return None
    if isinstance(node, yaml.MappingNode):
        return _cut_by_comma(node, source)
    items, end = [], None
    for item in node.value:
        gap = "" if end is None else source[end + 1 : item.start_mark.index][:1]
        is_plain = isinstance(item, yaml.ScalarNode) and item.style is None
        items.append(gap + (item.value if is_plain else "''"))
        end = item.end_mark.index
    return comma_in_number(items)


def comma_in_number(items: Sequence[str]) -> str | None:
    """Say so, if a list may have been split within a number, as [$1,000, $2,500] would be.

    `items` are the texts between its commas, each with any space before it.
    """
    is_spaced = any(item.startswith(" ") for item in items[1:])
    for left, right in zip(map(str.strip, items), items[1:], strict=False):
        if not (left[-1:].isdigit() and right[:1].isdigit()):
            continue
        is_thousands = re.match(r"[0-9]{3}(?![0-9])", right) and (
            (right[0] == "0" and len(left) < 3) or right.startswith("000") or not left[0].isalnum()
        )
        if is_spaced or (is_thousands and left[0] != "-"):
            return (
                f"{left[-20:]},{right[:20]} may be one value or two: put quotes round it, or a "
                "space after the comma"
            )
    return None


def _cut_by_comment(node: yaml.ScalarNode, source: str, place: Sequence[str | int]) -> str | None:
    if not (comment := _COMMENT.match(source, node.end_mark.index)):
        return None
    is_text = "models" not in place and not _TEXT_KEYS.isdisjoint(place)
    if comment[2]:  # as in #12
        doubtful = is_text or " " in node.value
    else:
        is_prose = not (node.tag.endswith(":null") or _NUMBER.fullmatch(node.value))
        doubtful = is_text and is_prose and comment[1] == " "
    if not doubtful:
        return None
    return (
        f"# begins a comment, so this text ends as {node.value[-40:]!r}. Put the whole text in "
        "quotes; or, if it is a comment, put two spaces before the # and one after"
    )


def _cut_by_comma(node: yaml.MappingNode, source: str) -> str | None:
    """In {q: Well, why?} the last word is a key with no colon."""
    for key, _ in node.value[1:]:
        if not _COLON.match(source, key.end_mark.index):
            return (
                f"a comma ends a value between braces, which leaves {key.value!r:.40} on its own: "
                "put the whole text in quotes"
            )
    return None
