"""A run folder harms no file of the user's, and says when its own are damaged."""

import json
import random
import shutil
from contextlib import closing

import pytest
from fake_server import Fake, Parrot

import lmchoice
from lmchoice.errors import StorageError
from lmchoice.store.folder import open_folder
from lmchoice.store.records import Records, key_of


@pytest.fixture
def run(cli, tmp_path):
    study = {"kind": "survey", "rows": [{"prompt": "a"}], "range": [1, 9], "models": "openai:m"}
    (tmp_path / "s.yaml").write_text(json.dumps(study | {"samples": 3}))
    with Fake(Parrot("7")) as server:
        where = "--out", tmp_path / "out", "--base-url", f"{server.url}/v1"
        yield lambda *flags: cli("run", tmp_path / "s.yaml", *where, *flags)


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


@pytest.mark.parametrize("flags", [[], ["--free-weights"]])
def test_a_users_hidden_files_outlive_a_run(run, tmp_path, flags):
    names = ".weights/w", ".lock", ".run.part.json", ".report.part.html", ".lmchoice-scratch-x/w"
    mine = [plant(tmp_path / "out" / name) for name in names]
    assert run(*flags).status == 0
    assert [path.read_text() for path in mine] == ["mine"] * len(names)
    assert len(list((tmp_path / "out").glob(".lmchoice-scratch*"))) == 1


@pytest.mark.parametrize("name", ["run.json", "records.sqlite-wal", "report.html", "tables/a.csv"])
def test_a_folder_that_has_one_of_our_names_is_refused(run, tmp_path, name):
    mine = plant(tmp_path / "out" / name)
    assert (run().status, mine.read_text()) == (2, "mine")


@pytest.mark.parametrize("name", ["tables/rows.csv", "summary.json"])
def test_a_report_takes_no_name_that_a_user_has_taken_since(run, tmp_path, name):
    assert run("--max-requests", 1).status == 2
    mine, beside = plant(tmp_path / "out" / name), plant(tmp_path / "out/tables/notes.csv")
    refused = run()
    assert (refused.status, name in refused.err, mine.read_text()) == (2, True, "mine")
    mine.unlink()
    assert (run().status, run().status, beside.read_text()) == (0, 0, "mine")


def test_a_report_is_not_written_through_a_link(run, tmp_path):
    run()
    (tmp_path / "out/tables/rows.csv").unlink()
    (tmp_path / "out/tables/rows.csv").symlink_to(mine := plant(tmp_path / "mine.csv"))
    assert (run().status, mine.read_text()) == (2, "mine")


def test_scratch_that_a_killed_run_left_is_removed(tmp_path):
    with open_folder(tmp_path, create="tally") as folder, folder.scratch() as scratch:
        plant(scratch / "weights")
        left = shutil.copytree(scratch, scratch.with_suffix(".left"))
    assert (scratch.exists(), left.exists()) == (False, True)
    with open_folder(tmp_path):
        assert not list(tmp_path.glob(".lmchoice-scratch*"))


@pytest.mark.parametrize("command", ["fit", "check"])
def test_an_input_that_the_report_would_replace_is_refused(tmp_path, command):
    with open_folder(tmp_path, create=command) as folder:
        folder.manifest.outputs = ["tables/choices.csv"]
        folder.save_manifest()
    with pytest.raises(StorageError, match="overwrite the input"):
        getattr(lmchoice, command)(plant(tmp_path / "tables/choices.csv"), out=tmp_path)


def test_damaged_records_give_a_message_or_are_whole(tmp_path):
    path = tmp_path / "records.sqlite"
    values = {key_of("reply", n): {"text": "seven " * (n % 7) ** 4} for n in range(150)}
    with closing(Records(path)) as records:
        records.put(values)
    whole, rng = path.read_bytes(), random.Random(0)
    zeroed = [*range(0, 112, 4), *range(3900, 4200, 8), *rng.sample(range(len(whole) - 8), 200)]
    damaged = [whole[:at] + bytes(8) + whole[at + 8 :] for at in zeroed]
    damaged += [whole[:size] for size in (0, 1, 50, 4096, len(whole) // 2, len(whole) - 9)]
    messages = []
    for data in damaged:
        path.write_bytes(data)
        try:
            with closing(Records(path, begun=True)) as records:
                assert all(key in records for key in values)  # or it would be bought again
                assert records.get_many(values) == list(values.values())
        except StorageError as error:
            messages.append(str(error))
    assert sum("is damaged" in message for message in messages) > len(damaged) / 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:40] + bytes(8) + data[48:],
        lambda data: data[: len(data) // 2],
        lambda data: b"\xff" + data,
        lambda data: b"",
        lambda data: b"[" * 100_000,
        lambda data: b'{"format": 1, "kind": [], "outputs": 3}',
    ],
)
def test_a_damaged_manifest_gives_a_short_message(run, cli, tmp_path, damage):
    run()
    path = tmp_path / "out/run.json"
    path.write_bytes(damaged := damage(path.read_bytes()))
    for done in run(), cli("report", path.parent):
        assert (done.status, "run.json is damaged" in done.err) == (2, True)
        assert len(done.err) < 500
    assert path.read_bytes() == damaged
