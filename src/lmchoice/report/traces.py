"""Traces of thinking, beside the answers that followed them."""

from collections.abc import Iterator

import pandas as pd

from lmchoice.report.parts import Part, Text, constant_columns, tabled

_SHOWN = 8
_ENDS = 350  # characters at each end of a text


def trace_parts(traces: pd.DataFrame) -> Iterator[Part]:
    """`traces` is the table of that name: some labels, then thought, cut, reply and option."""
    yield Text(
        "A trace is what a model wrote while it thought. One that met its budget was cut there and "
        "closed. The run folder's records hold every trace whole."
    )
    shown = traces.iloc[:: max(1, len(traces) // _SHOWN)].head(_SHOWN)
    shown = shown.assign(thought=shown.thought.map(_abridged), reply=shown.reply.map(_abridged))
    same = constant_columns(traces)
    yield from tabled("Some traces, and their answers", shown.drop(columns=same), "traces")


def _abridged(text: str) -> str:
    return text.strip() if len(text) <= 2 * _ENDS else f"{text[:_ENDS]} […] {text[-_ENDS:]}".strip()
