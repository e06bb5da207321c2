import pytest

from lmchoice import InputError
from lmchoice.studies.kinds import read_study


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "s.yaml").write_text(text, encoding="utf-8")
        return read_study(tmp_path / "s.yaml")

    return read_text


def test_init_writes_the_built_in_and_never_overwrites(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("init", "numbers").status == 0
    study = read_study("numbers.yaml")
    assert study == read_study("numbers")
    assert (len(study.settings), len(study.translations)) == (29, 8)
    assert {each.origin for each in study.translations} == {"model-translated"}
    assert "exists" in cli("init", "numbers").err


def test_scalars_mean_what_they_say(read):
    study = read(
        "\ufeffkind: numbers\r\nexclude: {everywhere: 1e-3}\r\nmodels: "
        "paper\r\nconditions: chat\r\n"
        "template_args: {enable_thinking: no, effort: low, n: 2}\r\n"
        "choices: [{name: no, chat: Pick, options: [yes, no, 010, 1.50]}]\r\n"
    )
    assert study.choices[0].options == ("yes", "no", "010", "1.50")
    assert study.template_args == {"enable_thinking": False, "effort": "low", "n": 2}
    assert (study.exclude.everywhere, len(study.models)) == (1e-3, 18)


def test_a_model_folder_is_found_beside_the_file(read, tmp_path):
    (tmp_path / "mine").mkdir()
    assert read("kind: numbers\nmodels: [{base: mine}]").models[0].base == str(tmp_path / "mine")


LAUGHS = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 10)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nrangse: [5]", "line 3: unknown key 'rangse'; did you mean 'ranges'"),
        ("models:\n  - base: a\n    tunde: b", "line 4: unknown key 'tunde'; did you mean 'tuned'"),
        (
            "validation:\n  decoding:\n    top-p: 1",
            "line 4: unknown key 'top-p'; did you mean 'top_p'",
        ),
        ("wordings:\n  - nmae: a", "line 3: unknown key 'nmae'; did you mean 'name'"),
        ("trust_remote_code: true", "line 2: unknown key"),
        ("seed: 1\nseed: 2", "line 3: the key 'seed' is given twice"),
        ("ranges:\n  - 5\n  - five", "line 4: ranges: .*integer.*got 'five'"),
        ("ranges: [5, 5]", "line 2: ranges: the value 5 is given twice"),
        ("ranges: [1]", "line 2: .* greater than or equal to 2"),
        ("models: [a/b]", "line 2: models: expected the keys name, base, tuned"),
        ("decodings:\n  - {top_p: 2}", "line 3: decodings: top-p must"),
        ("wordings:\n  - name: a\n    chat: 1 to {n}", r"line 4: .*unknown placeholder \{n\}"),
        ("wordings:\n  - name: a\n    chat: 1 to 9", r"line 4: .*must contain \{N\}"),
        ("wordings: [{name: a, chat: 'to {N}'}]", "'a' needs `base` for the base condition"),
        ("choices:\n  - {name: a, options: [x, x]}", "line 3: .*'x' is repeated"),
        ("models: paper\nranges: [100000]", "the limit is 100,000,000"),
        ("ranges: [5\nseed: 1", "line 3: not valid YAML"),
        ("a: &a [*a]", "not valid YAML"),
        pytest.param(LAUGHS, "more than 200,000 values", id="aliases"),
    ],
)
def test_a_mistake_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read("kind: numbers\n" + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no settings"),
        ("kind: number", "line 1: `kind` must"),
        ("\nknid: numbers", "line 2: .*'kind'"),
    ],
)
def test_a_file_must_name_its_kind(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt: Rank player #3 for me", "ends as 'Rank player'"),
        ("prompt: What does # mean?", "ends as 'What does'"),
        ("system: #1 rule is honesty", "ends as ''"),
        ("options:\n- red #f00\n- blue", "ends as 'red'"),
        ("options: [€5,000, €9,500]", "€5,000 may be one value or two"),
        ("options: [$1,250,$3,750]", r"\$1,250 may be"),
        ("scores: [0,5, 1,5]", "0,5 may be"),
        ("rows: [{prompt: Well, why not, weight: 1}]", "leaves 'why not' on its own"),
    ],
)
def test_a_text_that_yaml_would_cut_is_refused(read, text, message):
    with pytest.raises(InputError, match=rf"line \d: .*{message}"):
        read("kind: survey\n" + text)


def test_comments_and_plain_lists_are_left_alone(read):
    study = read(
        "\ufeffkind: survey #mine\r\nprompt: Is C# good?  # a comment\r\nsystem: 'No. #1' # too\r\n"
        "prefill: # none\r\nseed: 3 #odd\r\ntable: my file.csv # here\r\n"
        "options: [100,200,\r\n  300,400]\r\nrows: [{a: , b: 1}]\r\n"
    )
    assert (study.prompt, study.system, study.seed) == ("Is C# good?", "No. #1", 3)
    assert study.options == ("100", "200", "300", "400")
