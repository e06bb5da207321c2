import csv
import json
import shlex
import subprocess
import sys

import pytest
from conftest import SMOL

import lmchoice


def test_json_is_one_document_with_the_librarys_numbers(tiny_folder, tiny_model):
    flags = "--range -1 2 --temperature 0.7 --top-p 0.999 --prefill A: --system Hi --stop . --json"
    command = [sys.executable, "-m", "lmchoice", "pick", tiny_folder, "Pick", *flags.split()]
    document = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    d = lmchoice.pick(
        tiny_model,
        "Pick",
        range(-1, 3),
        temperature=0.7,
        top_p=0.999,
        prefill="A:",
        system="Hi",
        stop=".",
    )
    [result] = document["results"]
    assert (document["model"], document["options"]) == (tiny_folder, ["-1", "0", "1", "2"])
    assert (document["precision"], document["revision"]) == ("float32", d.source.revision)
    assert result["decoding"] == {"temperature": 0.7, "top_p": 0.999, "top_k": None, "min_p": None}
    assert (result["kind"], result["mode"]) == ("exact", d.mode)
    for name in "joint", "probabilities", "valid_mass", "tv", "entropy_deficit":
        assert result[name] == pytest.approx(getattr(d, name), rel=1e-4, abs=0)


def test_help_and_import_load_no_heavy_library():
    program = (
        "import sys, lmchoice.cli.main as m\n"
        "m.app(['pick', '--help'], standalone_mode=False)\n"
        "assert not {'torch', 'pymc', 'numpy', 'transformers'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--range LO HI" in done.stdout


def test_a_sweep_is_a_table_and_a_csv_file(cli, tiny_folder, tmp_path):
    done = cli("pick", tiny_folder, "Pick", "--range", 1, 3, "--sweep", "--csv", tmp_path / "a.csv")
    assert sum(line.startswith(("T=", "greedy")) for line in done.out.splitlines()) == 29
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 1 + 29 * 3


def test_the_chart_shows_bars_and_the_headline(cli, smol):
    text = "Pick a number from 1 to 40."
    done = cli("pick", SMOL, text, "--range", 1, 40, "--prefill", "Answer:")
    d = lmchoice.pick(smol, text, range(1, 41), prefill="Answer:")
    assert f"TV {d.tv:.3f}" in done.out
    assert f"{d.mode} {d.joint.max():6.1%} {d.probabilities.max():8.1%} " in done.out
    lines = done.out.splitlines()
    longest, other = max(line.count("█") for line in lines), max(line.count("░") for line in lines)
    assert f"other replies {1 - d.valid_mass:6.1%}" in done.out
    assert longest / other == pytest.approx(d.joint.max() / (1 - d.valid_mass), abs=1 / other)
    assert "uniform is 2.5%; 10 less probable options" in done.out


@pytest.mark.parametrize(
    ("text", "flags", "advised"),
    [
        ("What is 3 + 4?", "--range 5 9 --prefill '3 + 4 ='  --stop newline", "--stop"),
        ("What is the capital of France?", "--option Paris --option Rome --stop .", "--prefill"),
    ],
)
@pytest.mark.slow
def test_following_the_advice_raises_valid_mass(cli, text, flags, advised):
    command = "pick", SMOL, text, *shlex.split(flags)
    shown = cli(*command).out
    assert "none of the options. They begin:" in shown
    advice = next(line for line in shown.splitlines() if f": {advised}" in line)
    before, after = (
        json.loads(cli(*command, *more, "--json").out)["results"][0]["valid_mass"]
        for more in ([], shlex.split(advice[advice.index(advised) :]))
    )
    assert after > max(2 * before, 0.3)


def test_with_no_verdict_it_shows_what_the_model_says_instead(cli):
    flags = "--option", "Paris", "--option", "Rome", "--reply", "direct"
    done = cli("pick", SMOL, "What is the capital of France?", *flags)
    assert "no verdict" in done.out
    assert "'The', most likely going on ' capital of France is Paris" in done.out
    assert "█" not in done.out
    assert "· mode" not in done.out


def test_aliases_come_from_flags_and_from_an_options_table(cli, smol, tmp_path):
    (tmp_path / "o.csv").write_text("Option;Aliases\ny=1;Yes | Sure\nn;\n")
    flags = "--options-file", tmp_path / "o.csv", "--alias", "n=No", "--alias", "y=1=OK", "--json"
    [found] = json.loads(cli("pick", SMOL, "Is ice cold?", *flags, "--reply=direct").out)["results"]
    apart = lmchoice.pick(
        smol, "Is ice cold?", ["y=1", "Yes", "Sure", "OK", "n", "No"], reply="direct"
    ).joint
    assert found["joint"] == pytest.approx([apart[:4].sum(), apart[4:].sum()], rel=1e-3)


def test_the_options_file_is_not_overwritten_by_the_results(cli, tiny_folder, tmp_path):
    (file := tmp_path / "o.csv").write_text("option\na\nb\n")
    done = cli("pick", tiny_folder, "Pick", "--options-file", file, "--csv", file)
    assert (done.status, file.read_text()) == (2, "option\na\nb\n")


def test_options_in_double_braces_are_that_very_text(tiny_model):
    plain = lmchoice.pick(tiny_model, "Judge {{options}}.", [1, 2])
    listed = lmchoice.pick(tiny_model, "Judge {{options}}: {options}", [1, 2])
    assert "Judge {options}.<" in plain.prompt.text
    assert "Judge {options}: 1\n2<" in listed.prompt.text


def test_options_stay_text_in_the_terminal_and_in_csv(cli, tiny_folder, tmp_path):
    options = ["[bold]x[/]", "\x1b[2Jy", "=SUM(A1)", "-3", "-a", ":cat:"]
    flags = [f"--option={option}" for option in options]
    done = cli("pick", tiny_folder, "Pick", *flags, "--stop", "end", "--csv", tmp_path / "a.csv")
    assert "[bold]x[/]" in done.out
    assert ":cat:" in done.out
    assert "\x1b" not in done.out
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        written = [row["option"] for row in csv.DictReader(file)]
    assert written == [*options[:2], "'=SUM(A1)", "-3", "'-a", ":cat:"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give the options in one way"),
        ("--range 1 2 --option a", "give the options in one way"),
        ("--range 9 1", "reversed"),
        ("--range 1 99999999999999999999", "limit is 100,000"),
        ("--option a --option a", "repeated"),
        ("--option ''", "option 1 is empty"),
        ("--options-file absent.txt", "cannot read absent.txt"),
        ("--option 1 --option 1.5 --stop .", "overlap"),
        ("--option a --alias b=c", "--alias takes OPTION=TEXT"),
        ("--range 1 2 --temperature nan", "temperature must"),
        ("--range 1 2 --top-p 1.5", "top-p must"),
        ("--range 1 2 --sweep --top-k 4", "--sweep has its own settings"),
        ("--range 1 2 --raw --system Hi", "takes no system message"),
        ("--range 1 2 --template-arg x", "NAME=VALUE"),
        ("--range 1 2 --csv no/such/a.csv", "no folder no/such"),
        ("--range 1 2 --device tpu", "device must"),
        ("--range 1 2 --device cuda:99", "not available"),
        ("--range 1 2 --precision int8", "precision must"),
    ],
)
def test_bad_input_exits_2_before_the_model_is_looked_for(cli, flags, message):
    done = cli("pick", "./no/such/model", "Pick", *shlex.split(flags))
    assert (done.status, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffRed,\u00a0dark\r\n\r\n  007 \r\nnull"),
        ("a.csv", 'Colours\n\nid;Option\n1;Red, dark\n;\n2;007\n3;"null"\n'),
        ("b.csv", 'option\n"Red, dark"\n007\nnull\n'),
    ],
)
def test_options_files_as_people_save_them(cli, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    done = cli("draw", "--options-file", tmp_path / name, "--json")
    assert json.loads(done.out)["options"] == ["Red, dark", "007", "null"]


def test_local_samples_are_counted_with_intervals_beside_noise(cli):
    flags = "--raw", "--range", 1, 9, "--samples", 40
    done = cli("pick", SMOL, "Dice: 3\nDice: 5\nDice:", *flags)
    assert "sampling noise alone" in done.out
    assert "brackets hold 95% intervals" in done.out
    assert "40 replies: " in done.out


def test_an_audit_is_by_option_in_json_and_in_words(cli, tiny_folder):
    asked = "pick", tiny_folder, "Pick.\n{options}", "--option", "1", "--option", "1.5"
    flags = "--labels", "letters", "--orders", "all", "--stop", "."
    document = json.loads(cli(*asked, *flags, "--json").out)
    [result] = document["results"]
    assert (document["options"], document["labels"]) == (["1", "1.5"], ["A", "B"])
    assert "Pick.\nA. 1\nB. 1.5" in document["prompt"]["text"]
    one, other = (each["joint"] for each in result["audit"]["orders"])
    assert result["joint"] == pytest.approx(
        [(a + b) / 2 for a, b in zip(one, other, strict=True)], abs=0
    )
    assert "Preference for label" in cli(*asked, *flags).out
    assert "flip rate" in cli(*asked, *flags, "--sweep").out
    assert "stands for 4" in cli(*asked[:3], "--range", 1, 5, "--orders", 4).err


def test_an_open_question_gives_shares_of_all_replies(cli, tmp_path):
    asked = "pick", SMOL, "Q: Name a colour.\nA: Red\nQ: Name a colour.\nA:", "--raw", "--open"
    document = json.loads(cli(*asked, "--max-nodes", 30, "--json", "--csv", tmp_path / "a.csv").out)
    [result] = document["results"]
    assert (result["kind"], result["nodes"], document["options"][0]) == ("bounded", 30, "Blue")
    assert 0.9 < result["valid_mass"] + result["unexplored"] <= 1
    shown = cli(*asked, "--max-nodes", 30).out
    assert f"Blue  {result['joint'][0]:.1%} to {result['joint_upper'][0]:.1%}" in shown
    assert "uniform" not in shown
    assert cli(*asked, "--range", 1, 2).status == 2


@pytest.mark.parametrize("flags", [["--open"], ["--range", 1, 20, "--tolerance", 1e-9]])
@pytest.mark.parametrize("more", [[], ["--sweep"], ["--temperature", 0], ["--json"]])
def test_a_search_that_finds_little_still_prints(cli, tiny_folder, flags, more):
    done = cli("pick", tiny_folder, "Pick", *flags, *more, "--max-nodes", 1)
    assert done.status == 0
    assert "unexplored" in done.out
