import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from decisions import plain

from lmchoice import InputError, fit
from lmchoice.decisions.data import Choices, Condition
from lmchoice.decisions.inputs.reading import read_conditions, read_predictors

TRUTH = [plain.condition(seed, name=f"c{seed}", temperature=seed / 2, menus=12) for seed in (1, 0)]


def read(choices, features, lotteries):
    return read_conditions(choices, features=features, lotteries=lotteries)


def assert_same(found, expected):
    assert [(c.name, c.temperature) for c in found] == [(c.name, c.temperature) for c in expected]
    for ours, theirs in zip(found, expected, strict=True):
        for context, choices in theirs.contexts.items():
            np.testing.assert_array_equal(ours.contexts[context].shown, choices.shown)
            np.testing.assert_allclose(ours.contexts[context].responses, choices.responses)
            np.testing.assert_allclose(ours.contexts[context].pool, choices.pool)


def as_a_spreadsheet_saves(frame, path):
    text = frame.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    path.write_text("Our study\n\n" + text.replace("\n", "\r\n;;\r\n"), "utf-8-sig", newline="")


SAVERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path),  # with pandas' unnamed row numbers
    "local.csv": as_a_spreadsheet_saves,
    "book.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "rows.json": lambda frame, path: frame.to_json(path, orient="records", double_precision=15),
}


@pytest.mark.parametrize("form", SAVERS)
def test_long_tables_in_every_format(tmp_path, form):
    paths = [tmp_path / f"{index}{form}" for index in range(3)]
    for frame, path in zip(plain.long_tables(TRUTH), paths, strict=True):
        SAVERS[form](frame, path)
    assert_same(read(*paths), TRUTH)


def test_the_order_of_rows_and_the_first_position_do_not_matter():
    choices, *pools = plain.long_tables(TRUTH[:1])
    shuffled = choices.sample(frac=1, random_state=0).assign(position=lambda f: f.position - 1)
    assert read(shuffled, *pools)[0].fingerprint == read(choices, *pools)[0].fingerprint


def test_probabilities_and_counts():
    truth = [plain.condition(exact=True, menus=5)]
    assert_same(found := read(*plain.long_tables(truth)), truth)
    assert found[0].risky.exact
    choices, *pools = plain.long_tables(TRUTH[:1])
    (counted,) = read(choices.assign(chosen=choices.chosen * 4 + 1), *pools)
    assert not counted.risky.exact
    assert counted.risky.responses.max() == 5


def test_repeats_are_recognised_by_their_members(tmp_path):
    choices, *pools = plain.long_tables(TRUTH[:1])
    relabelled = choices.assign(menu=choices.menu + "-" + choices.presentation.astype(str))
    (tmp_path / "s.json").write_text(json.dumps(plain.stan_data(TRUTH[0])))
    sets = {frozenset(row) for row in TRUTH[0].risky.shown.tolist()}
    for (found,) in read(relabelled, *pools), read_conditions(tmp_path / "s.json"):
        assert found.risky.menus == len(sets) <= 12
        picks = found.risky.shown[found.risky.responses > 0]
        assert picks.tolist() == TRUTH[0].risky.shown[TRUTH[0].risky.responses > 0].tolist()


def test_crossed_conditions_with_features_of_their_own():
    choices, features, lotteries = plain.long_tables(TRUTH)
    crossed = pd.concat([choices.assign(model=m) for m in "xy"]).drop(columns="condition")
    own = pd.concat([features.assign(model="x"), features.assign(model="y", x0=9.0)])
    found = read(crossed, own, lotteries)
    assert [c.name for c in found] == ["x, T=0.5", "x, T=0", "y, T=0.5", "y, T=0"]
    assert [(c.factors["model"], c.uncertain.pool[0, 0] == 9) for c in found[1:3]] == [
        ("x", False),
        ("y", True),
    ]
    assert found[0].uncertain.pool.shape == (12, 4)


def test_a_presentation_with_no_answer_is_left_out_and_counted():
    choices, *pools = plain.long_tables(TRUTH[:1])
    choices.loc[(choices.menu == "risky0") & (choices.presentation == 2), "chosen"] = np.nan
    (found,) = read(choices, *pools)
    assert len(found.risky.shown) == 35
    assert "Presentations left out for having no answer: 1." in found.notes


def test_how_the_pools_were_read_is_said():
    choices, features, lotteries = plain.long_tables(TRUTH[:1])
    assert_same(found := read(choices, features.assign(Remarks="seen"), lotteries), TRUTH[:1])
    assert found[0].notes == (
        "The features are x0, x1, x2 and x3.",
        "Columns of text left out of the features: Remarks.",
        "The consequences, from worst to best, are x0, x1, x2.",
    )
    with pytest.raises(InputError, match="row 1: x4 is 'NaN'"):
        read(choices, features.assign(x4="NaN"), lotteries)


CHOICES = (
    "menu,presentation,alternative,position,chosen\n1,1,a,1,1\n1,1,b,2,0\n1,2,b,1,0\n1,2,a,2,1\n"
)
TABLES = {
    "choices": CHOICES,
    "features": "alternative,f,g\na,0.1,0.2\nb,0.3,0.4\nc,0.5,0.6\n",
    "lotteries": "alternative,bad,good\np,0.5,0.5\nq,0.2,0.8\n",
}


@pytest.mark.parametrize(
    ("table", "old", "new", "message"),
    [
        ("choices", "1,2,a,2,1", "1,2,a,2,0\n1,2,c,3,1", "row 6: 'c' is outside menu '1'"),
        ("choices", "1,2,a,2,1", "1,2,z,2,1", "row 5: the alternative 'z' is not among"),
        ("choices", "1,2,a,2,1", "1,2,a,2,1\n2,1,c,1,1", "row 6: a menu needs 2"),
        ("choices", "1,2,a,2,1", "1,2,a,2,0.7", "row 4: the probabilities sum to 0.7"),
        ("choices", "1,2,a,2,1", "1,2,a,2,0", "row 4: nothing is chosen"),
        ("choices", "1,2,a,2,1", "1,2,a,2,", "row 5: chosen is blank"),
        ("choices", "1,2,b,1,0", "1,2,b,1,1", "row 5: a second alternative is chosen"),
        ("choices", "1,2,a,2,1", "1,2,a,3,1", "row 5: the positions in menu '1' skip"),
        ("choices", "1,2,b", "1,1,b", "row 4: 'b' appears twice"),
        ("choices", "chosen", "picked", "no column 'chosen'"),
        ("features", "0.3", "NaN", "features.csv, row 3: f is 'NaN'"),
        ("features", "0.4", "", "features.csv, row 3: g is blank"),
        ("features", "c,", "a,", "row 4: 'a' is listed twice"),
        ("lotteries", "0.8", "0.7", "lotteries.csv, row 3: the probabilities sum to 0.9"),
        ("lotteries", "0.2,0.8", "-0.2,1.2", "row 3: a probability is negative"),
        ("lotteries", "bad,good", "p2,p1", "p2, p1 are numbered out of order"),
        ("lotteries", "q,", "a,", "row 2: the alternative 'a' is among both"),
    ],
)
def test_bad_tables_name_the_row_and_cause(tmp_path, cli, table, old, new, message):
    for name, text in TABLES.items():
        (tmp_path / f"{name}.csv").write_text(text.replace(old, new) if name == table else text)
    pools = [f"--{name}={tmp_path / name}.csv" for name in ("features", "lotteries")]
    result = cli("fit", tmp_path / "choices.csv", *pools, "--json")
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("y", 5, "row 3 of y: the choice 5 is outside its menu"),
        ("z", 0, "row 3 of z: the choice 0 is outside its menu"),
        ("y", 1.5, "row 3 of y: the choice 1.5"),
        ("w", [0, 0, float("nan"), 0], "row 3 of w: NaN"),
        ("w", [0, 0], "row 3 of w: should be D = 4 numbers"),
        ("x", [0.5, 0.2, 0.2], "row 3 of x: the probabilities sum to 0.9"),
        ("I", [1] + [0] * 11, "row 3 of I: a menu needs 2"),
        ("J", [2] + [0] * 11, "row 3 of J: a menu is a row of 0s and 1s"),
    ],
)
def test_bad_stan_data_names_the_row_and_cause(tmp_path, key, value, message):
    data = plain.stan_data(TRUTH[0])
    data[key][2] = value
    (tmp_path / "s.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=message):
        read_conditions(tmp_path / "s.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--choice-model", "m_21"], "m_21 needs risky choices, and 's' has none"),
        (["--choice-model", "m_41"], "no choice model 'm_41'"),
        (["--temperatures", "0,1"], "2 temperatures for 1 conditions"),
        (["--temperatures", "warm"], "--temperatures takes numbers"),
        (["--temperatures", "nan"], "temperature must be 0 or more"),
        (["--prior", "kappa=0,1"], "no prior on 'kappa' belongs to m_01"),
        (["--prior", "alpha=30,1"], "is on its logarithm"),
        (["--prior", "alpha"], "NAME=MU,SD"),
        (["--hierarchical"], "two or more conditions"),
        (["--consequences", "4"], "has 3 consequences"),
        (["--draws", "10000000"], "the limit is"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, cli, arguments, message):
    (tmp_path / "s.json").write_text(json.dumps(plain.stan_data(plain.uncertain_only(TRUTH[0]))))
    result = cli("fit", tmp_path / "s.json", *arguments, "--out", tmp_path / "out")
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_features_far_off_the_priors_scale_are_refused():
    choices = TRUTH[0].uncertain
    with pytest.raises(InputError, match="rescale"):
        fit(Condition("a", replace(choices, pool=choices.pool * 1000)))


def test_orders_must_match_the_rows(tmp_path):
    whole = plain.uncertain_only(plain.condition())
    listed = [{"order": [f"C{m:02}" for m in row if m >= 0]} for row in whole.uncertain.shown]
    (tmp_path / "s.json").write_text(json.dumps(plain.stan_data(whole)))

    def attempt(presentations):
        (tmp_path / "p.json").write_text(
            json.dumps({"problems": [{"presentations": presentations}]})
        )
        return read_conditions(tmp_path / "s.json", orders=tmp_path / "p.json")

    assert_same(attempt(listed), [replace(whole, name="s")])
    with pytest.raises(InputError, match="cannot be matched"):
        attempt(listed[1:])
    with pytest.raises(InputError, match="row 1: not the menu"):
        attempt(listed[::-1])


def test_predictors_are_matched_by_name():
    table = pd.DataFrame({"Condition": ["c0", "other", "c1"], "size": [1, 2, 3]})
    assert read_predictors(table, TRUTH) == {"size": [3, 1]}
    with pytest.raises(InputError, match="no row for the condition 'c1'"):
        read_predictors(table[:2], TRUTH)


def test_data_in_memory_is_checked_too():
    with pytest.raises(InputError, match="presentation 2: the choice 2 is outside"):
        Choices.of(np.eye(3), [[0, 1], [1, 2]], [0, 2])
    with pytest.raises(InputError, match="not within the pool"):
        Choices.of(np.eye(3), [[0, -1]], [0])
    with pytest.raises(InputError, match="lottery 1: the probabilities sum to 2"):
        Condition("a", risky=Choices.of(2 * np.eye(3), [[0, 1]], [0]))


@pytest.mark.parametrize(
    ("pool", "menu", "response", "message"),
    [
        ([["a"], ["b"]], [0, 1], 0, "a pool is rows of numbers"),
        ([[1, 0], [1]], [0, 1], 0, "all of one length"),
        ([[1], [0]], ["a", "b"], 0, "presentation 1: a menu is a list of the pool's rows"),
        ([[1], [0]], 1, 0, "presentation 1: a menu is a list of the pool's rows"),
        ([[1], [0]], [0, 1], [1, None], "presentation 1: each response must be"),
    ],
)
def test_arrays_of_the_wrong_kind_are_named(pool, menu, response, message):
    with pytest.raises(InputError, match=message):
        Choices.of(pool, [menu], [response])


def test_data_of_the_wrong_kind_is_named():
    for data, kind in (TRUTH[0].risky, "Choices"), ({"K": 3}, "dict"), ([None], "NoneType"):
        with pytest.raises(InputError, match=f"or a Condition; got {kind}"):
            read_conditions(data)
    with pytest.raises(InputError, match="column 'alternative'; got ndarray"):
        read_conditions(TRUTH[0], features=np.eye(2))


PAIR = pd.DataFrame({"menu": 1, "alternative": ["p", "q"], "chosen": [1, 0]})


def with_headers(headers):
    wide = pd.DataFrame([["p", 0, 1, 0], ["q", 0.5, 0, 0.5]], columns=["alternative", *headers])
    return read_conditions(PAIR, lotteries=wide)[0].risky


@pytest.mark.parametrize(
    ("headers", "amounts"),
    [
        (["-75", "0", "20"], [-75, 0, 20]),
        (["$5", "$900", "$1,200"], [5, 900, 1200]),
        (["−€3", "€0,5", "2 €"], [-3, 0.5, 2]),
        (["0.25", "1.5", "10.1"], [0.25, 1.5, 10.1]),
        (["p_-5", "p_999", "p_1000"], [-5, 999, 1000]),
        (["p-1", "p-2", "p-3"], None),
        (["lose 90", "lose 20", "win 5"], None),
        (["bad", "fair", "good"], None),
    ],
)
def test_headers_that_rise_are_accepted_and_the_reverse_refused(headers, amounts):
    outcomes = with_headers(headers).outcomes
    assert (None if outcomes is None else outcomes[0].tolist()) == amounts
    if headers[0] not in ("bad", "lose 90"):
        with pytest.raises(InputError, match="numbered out of order"):
            with_headers(headers[::-1])


@pytest.mark.parametrize("others", [0, 30])
def test_lotteries_by_outcome(others):
    rows = [
        ("q", "$1,000", "25%"),
        ("p", "-$5", "100%"),
        ("q", "$0", "50%"),
        ("q", "$1,000", "25%"),
    ]
    rows += [(f"other {i}", str(i), "1") for i in range(others)]
    table = pd.DataFrame(rows, columns=["Alternative", "Outcome", "Probability"])
    found = read_conditions(PAIR, lotteries=table)[0].risky
    assert (found.pool * found.outcomes).sum(axis=1)[found.shown[0]].tolist() == [500, -5]
    assert (np.diff(found.outcomes) >= 0).all()
    with pytest.raises(InputError, match=r"row 1: the probabilities sum to 0\.75"):
        read_conditions(PAIR, lotteries=table.drop(index=3))
    with pytest.raises(InputError, match="needs the columns alternative, outcome and probability"):
        read_conditions(PAIR, lotteries=table.rename(columns={"Outcome": "Prize"}))


def test_identifiers_are_left_out_and_categories_kept():
    table = pd.DataFrame({"alternative": list("pqrs"), "X": [1, 2, 3, 4], "No.": [7, 3, 9, 8]})
    table = table.assign(order_id=[51, 17, 90, 3], x1=[3, 1, 4, 2], size=["8GB", "4GB"] * 2)
    (found,) = read_conditions(PAIR, features=table)
    assert found.uncertain.columns == ("x1", "size=8GB")
    assert found.uncertain.pool.T.tolist() == [[3, 1, 4, 2], [1, 0, 1, 0]]
    assert "Columns of identifiers left out of the features: X, No., order_id." in found.notes
    (measured,) = read_conditions(PAIR, features=table.assign(X=[0.5, 2, 3, 4]))
    assert measured.uncertain.columns[0] == "X"
    with pytest.raises(InputError, match="spell them alike"):
        read_conditions(PAIR, features=table.assign(size=["8GB", "8gb", "4GB", "4GB"]))
