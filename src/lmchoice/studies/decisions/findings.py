"""What a decision study's choices show without a model, in sentences."""

from collections.abc import Iterator, Mapping

import pandas as pd

from lmchoice.decisions.fitting.wording import side
from lmchoice.report.prose import counted, listed

_MOST_CHANGES = 8

Tables = Mapping[str, pd.DataFrame]


def model_free(tables: Tables) -> list[str]:
    main = tables["consistency"].query("role == 'main'")
    several = len(main.groupby(["model", "prompt"])) > 1
    sentences = []
    for (model, prompt), rows in main.groupby(["model", "prompt"], sort=False):
        who = f"{model} under the prompt {prompt}" if several else str(model)
        for _, cells in rows[rows.fitted].groupby("context", sort=False):
            # The lowest temperature hides least behind sampling. The tables have them all.
            row = cells.iloc[int(cells.temperature.argmin())]
            sentences += [_position(who, row), *_dominance(who, row)]
    return [*sentences, *_split(tables), *_changes(tables)]


def _position(who: str, row: pd.Series) -> str:
    where = f"In {row.context} menus at T={row.temperature:g}, {who}"
    other = f"; position 1 has {row.first_position:.0%}" if row.favourite_position != 1 else ""
    first = (
        f"Its favourite is position {row.favourite_position:.0f}, with {row.favourite_share:.0%} "
        f"of its choices{other}, where chance gives {row.chance:.0%}."
    )
    if pd.isna(row.agree_other_order):
        return f"{where} saw each menu in one order only. {first}"
    if pd.isna(row.agree_other_order_low):
        verdict = "saw too few menus in two orders to judge by"
    elif row.same_position_low > row.agree_other_order_high:
        verdict = "chooses mostly by position, not by content"
    elif row.agree_other_order_low > max(row.chance, row.same_position_high):
        verdict = "chooses mostly by content"
    else:
        verdict = "shows no clear lead of content over position"
    return (
        f"{where} {verdict}: when a menu is reordered, it keeps its position "
        f"{row.same_position:.0%} of the time and its alternative {row.agree_other_order:.0%}. "
        f"{first}"
    )


def _dominance(who: str, row: pd.Series) -> Iterator[str]:
    if pd.notna(row.dominated) and pd.isna(row.dominated_low):
        yield (
            f"Only one menu has a dominated lottery, which is too few to judge by. There {who} "
            f"chooses it {row.dominated:.0%} of the time."
        )
    elif pd.notna(row.dominated):
        words = "better than", "not clearly different from", "worse than"
        verdict = words[1 + side(row.dominated_low, row.dominated_high, row.dominated_chance)]
        yield (
            f"Where a lottery is dominated, {who} chooses one {row.dominated:.0%} of the time "
            f"[{row.dominated_low:.0%}, {row.dominated_high:.0%}], {verdict} chance "
            f"({row.dominated_chance:.0%})."
        )


def _split(tables: Tables) -> Iterator[str]:
    if "inconsistency" not in tables:
        return
    table = tables["inconsistency"]
    hottest = table[table.temperature == table.temperature.max()]
    for _, row in hottest.head(_MOST_CHANGES).iterrows():
        parts = [f"{row.answer_token:.0%} from sampling the answer", f"{row.order:.0%} from order"]
        if row.context == "uncertain":
            known = pd.notna(row.assessments)
            parts.append(
                f"{row.assessments:.0%} from changed assessments"
                if known
                else "an unmeasured part from changed assessments"
            )
        yield (
            f"Two presentations of one {row.context} menu disagree {row.total:.0%} of the time "
            f"({row.condition}): {listed(parts)}."
        )


def _changes(tables: Tables) -> Iterator[str]:
    if "changes" not in tables:
        return
    table = tables["changes"].dropna(subset="more_dominated_low")
    for _, row in table[table.changed != "form"].head(_MOST_CHANGES).iterrows():
        words = "better", "not clearly different", "worse"
        verdict = words[1 + side(row.more_dominated_low, row.more_dominated_high)]
        yield (
            f"With the {row.changed} {row.after} in place of {row.before} ({row.condition}), "
            f"decisions are {verdict}: dominated choices change by {row.more_dominated:+.1%} "
            f"[{row.more_dominated_low:+.1%}, {row.more_dominated_high:+.1%}]."
        )


def explanations(tables: Tables) -> list[str]:
    """The three accounts of why ω might be lower than α."""
    sentences = []
    if "formats" in tables:
        clear = tables["formats"].query("flags == ''")
        sentences.append(
            "Format: ω is clearly higher with words than with numbers in "
            f"{(clear.ratio_q95 < 1).sum()} of {counted(len(clear), 'condition')}, and clearly "
            f"lower in {(clear.ratio_q05 > 1).sum()}."
            if len(clear)
            else "Format: no conclusion, as ω is not measured under both numbers and words."
        )
    table = tables.get("beliefs_and_gaps")
    if table is not None and table.context.nunique() == 2:
        clear = table.query("flags == ''")
        if clear.empty:
            return [
                *sentences,
                "Beliefs and utility gaps: no conclusion, as α and ω are not both measured.",
            ]
        entropy, gap = (clear.groupby("context")[name].mean() for name in ("entropy", "gap_median"))
        sharper = "sharper than" if entropy.uncertain < entropy.risky else "no sharper than"
        finer = "finer" if gap.risky < gap.uncertain else "no finer"
        sentences += [
            f"Sharpening: fitted beliefs are {sharper} the stated probabilities (entropy "
            f"{entropy.uncertain:.2f} against {entropy.risky:.2f} nats).",
            f"Utility gaps: the best two options lie a median {gap.risky:.3f} apart in risky menus "
            f"and {gap.uncertain:.3f} in uncertain ones, so the risky distinctions are {finer}.",
        ]
    return sentences
