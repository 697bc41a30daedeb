"""One flipped bit in anything that a run stores is refused by name, or changes nothing."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from fleetgate.audit.auditor import audit
from fleetgate.audit.report import store_report
from fleetgate.cli import app
from fleetgate.core.errors import FleetgateError, InputError, StorageError
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.interfaces import Assignment
from fleetgate.federation.summary import summarise_run
from fleetgate.policy.model import read_model
from fleetgate.store import records
from fleetgate.store.contents import published_model
from fleetgate.store.embedded import EmbeddedStore
from support.audit import command, copied, drawn_run, named, sql
from support.federation import create, jump_config, play

FORMAT_1 = Path(__file__).with_name("format_1")


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def flip_digit_after(path, marker):
    """The last bit of the first digit after the next decimal point, which leaves a number."""
    data = path.read_bytes()
    path.write_bytes(flipped(data, 8 * (data.index(b".", data.rindex(marker)) + 1)))


@pytest.fixture(scope="module")
def stopped(tmp_path_factory, pool):
    """With two of its three rounds."""
    config = jump_config("clients=2")
    store = play(create(tmp_path_factory.mktemp("run"), config), config, pool)
    sql(store, "DELETE FROM rounds WHERE round = 2")
    sql(store, "UPDATE run SET state = 'interrupted'")
    sql(store, "VACUUM")
    return store


def refusal(folder):
    result = CliRunner().invoke(app, ["resume", str(folder), "--transport=inprocess", "--workers=1"])
    assert isinstance(result.exception, StorageError), result.output
    assert "Run " not in result.output  # which it prints before it trains
    return str(result.exception)


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from("abc"), st.floats(0, 1) | st.text(max_size=3)), st.sampled_from([None, 1]))
def test_no_flip_of_a_record_is_read_as_other_content(content, indent):
    data = records.encode_checked(content, indent)
    assert records.decode(data, "it") == content
    for bit in range(8 * len(data)):
        with pytest.raises(StorageError, match=r"^it "):
            records.decode(flipped(data, bit), "it")


@pytest.mark.parametrize(
    ("file", "marker", "words"),
    [
        ("run.sqlite", b'"learning_rate": 0.0003, "clip', "the header in"),
        ("run.sqlite", b'"ema_c"', "run.sqlite is damaged"),
        ("clients/*/client-1/round-2.json", b'"multiplier"', "client-1/round-2.json is missing or damaged"),
        ("scenario_manifest.json", b'"d"', "scenario_manifest.json"),
    ],
)
def test_resume_refuses_damage_before_it_trains(stopped, tmp_path, file, marker, words):
    store = copied(stopped, tmp_path / "run")
    flip_digit_after(next(store.folder.glob(file)), marker)
    assert words in refusal(store.folder)


def test_a_format_1_run_is_checked_by_its_configs_hash_and_its_audit(tmp_path):
    config, state = (shutil.copytree(FORMAT_1, tmp_path / name) for name in ("config", "state"))
    flip_digit_after(config / "run.sqlite", b'"learning_rate"')
    assert "the config in" in refusal(config)

    store_report(store := EmbeddedStore(state), audit(store))
    flip_digit_after(state / "run.sqlite", b'"ema_c"')
    assert "round 0 in" in refusal(state)


@pytest.mark.parametrize("audited", [True, False])
@pytest.mark.parametrize("field", [b'"published"', b'"label"'])
def test_a_damaged_name_in_format_1_gives_no_traceback(tmp_path, field, audited):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    if audited:
        store_report(store := EmbeddedStore(folder), audit(store))
    (folder / "run.sqlite").write_bytes((folder / "run.sqlite").read_bytes().replace(field, flipped(field, 8)))
    others = [["export", "--onnx", tmp_path / "m.onnx"], ["copy", "--to", tmp_path / "copy"], ["prune"]]
    errors = [CliRunner().invoke(app, [*map(str, words), str(folder)]).exception for words in (["show"], *others)]
    assert all(error is None or isinstance(error, StorageError) for error in errors), errors
    assert all(errors[1:]) if audited else any(errors)


@pytest.mark.parametrize(
    ("file", "marker"),
    [
        ("scenario_manifest.json", b'"d"'),
        ("clients/*/client-1/round-2.json", b'"multiplier"'),
        ("run.sqlite", b'"ema_c"'),
    ],
)
def test_damage_never_reaches_a_backup_and_the_backup_mends_it(stopped, tmp_path, file, marker):
    run, backup = copied(stopped, tmp_path / "run"), tmp_path / "backup"
    command("copy", run.folder, "--to", backup)
    flip_digit_after(path := next(run.folder.glob(file)), marker)
    with pytest.raises(StorageError, match=path.name):
        command("copy", run.folder, "--to", tmp_path / "new")
    with suppress(StorageError):
        command("copy", run.folder, "--to", backup)
    if file == "run.sqlite":
        with pytest.raises(StorageError, match="With --rewind"):
            command("copy", backup, "--to", run.folder)
        command("copy", backup, "--to", run.folder, "--rewind")
    else:
        command("copy", backup, "--to", run.folder)
        assert path.read_bytes() == next(stopped.folder.glob(file)).read_bytes()
    assert (run.rounds(), run.status().state) == (stopped.rounds(), "interrupted")


def test_a_run_that_does_not_open_is_not_passed_over_in_silence(stopped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = copied(stopped, tmp_path / "runs" / stopped.header.run_id)
    flip_digit_after(run.folder / "run.sqlite", b'"learning_rate": 0.0003, "clip')
    assert "run.sqlite is damaged" in command("runs").stderr
    with pytest.raises(StorageError, match="the header in"):
        command("show", run.header.run_id)


def test_another_clients_multiplier_is_not_taken_for_ones_own(tmp_path):
    memory = ClientMemory(tmp_path)
    memory.keep(Assignment("run", 0, 0), {"multiplier": 2.5})
    shutil.copytree(tmp_path / "run/client-0", tmp_path / "run/client-1")
    assert memory.recall(Assignment("run", 1, 0), {"multiplier": 1.0}).state == {"multiplier": 2.5}
    with pytest.raises(StorageError, match="missing or damaged"):
        memory.recall(Assignment("run", 1, 1), {"multiplier": 1.0})


def test_no_flip_of_the_database_gives_a_traceback_or_other_records(stopped, tmp_path):
    def read(folder):
        store = EmbeddedStore(folder)
        return store.header, store.status().state, store.rounds(), summarise_run(store), published_model(store).sha256

    folder = copied(stopped, tmp_path / "run").folder
    whole, data = read(folder), (folder / "run.sqlite").read_bytes()
    # Every page's header and end, where SQLite keeps its own structure, and a sample of all the rest.
    places = [page + at for page in range(0, len(data), 4096) for at in (*range(14), *range(4080, 4096))]
    schema = data.index(b"CREATE TABLE")
    draw = random.Random(0)
    places += [*range(14, 120), *range(schema - 20, 4096, 7), *draw.sample(range(len(data)), 100)]
    refused = 0
    for place in places:
        (folder / "run.sqlite").write_bytes(flipped(data, 8 * place + draw.randrange(8)))
        try:
            assert read(folder) == whole, place
        except FleetgateError as error:
            refused += str(folder) in str(error)
    assert refused > len(places) / 2


@pytest.mark.parametrize(("column", "finding"), [("weight", (2, 3, "weight")), ("attempts", (2, None, "record"))])
def test_the_audit_says_which_value_was_edited_or_else_which_record(tmp_path, column, finding):
    store = drawn_run(tmp_path, "task=jump")
    record = json.loads(sql(store, "SELECT record FROM rounds WHERE round = 2")[0][0])
    record["clients"][3][column] += 1
    sql(store, "UPDATE rounds SET record = ? WHERE round = 2", json.dumps(record).encode())
    assert named(audit(store))[0] == finding


def test_no_flip_of_an_exported_model_is_read_as_another_model(stopped, tmp_path):
    command("export", stopped.folder, "--model", path := tmp_path / "model.safetensors")
    data, sha256 = path.read_bytes(), stopped.header.initial_model_sha256
    assert read_model(path).sha256 == sha256
    for bit in random.Random(0).sample(range(8 * len(data)), 250):
        path.write_bytes(flipped(data, bit))
        with suppress(InputError):
            assert read_model(path).sha256 == sha256
    path.write_bytes(flipped(data, 8 * len(data) - 32))
    with pytest.raises(InputError, match="no longer matches its checksum"):
        read_model(path)


def test_a_damaged_blob_is_no_starting_model(stopped, tmp_path):
    blob = copied(stopped, tmp_path / "run").folder / "blobs" / stopped.header.initial_model_sha256
    blob.write_bytes(flipped(data := blob.read_bytes(), 8 * len(data) - 32))
    with pytest.raises(InputError, match="no longer matches its hash"):
        read_model(blob)
