"""format_1 is a run as the first release stored it, stopped after one round. It is never regenerated."""

import shutil
from pathlib import Path

from federation_support import play
from fleetgate.federation.config_file import load_config, stored_config
from fleetgate.federation.summary import summarise_run
from fleetgate.store.contents import published_model
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.tables import client_table, episode_table

MODEL = "960f48272194f018ea182900f8a138ea09114019e00c966cde527ada3cb763ac"


def test_a_format_1_run_opens_whole_and_resumes(tmp_path, pool):
    store = EmbeddedStore(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run"))
    summary = summarise_run(store)
    assert (summary["run_id"], summary["labels"]) == ("E6-K2-T2-E1-s0-v1-6bdc4e8fbc", {"ACCEPT": 1})
    assert published_model(store).sha256 == summary["model_sha256"] == MODEL
    assert [row["weight"] for row in client_table(store)[1]] == [0.5663905009531359, 0.43360949904686413]
    assert len(episode_table(store)[1]) == 17 + 4 * 6 + 1
    assert load_config(store.folder / "resolved_config.toml").acceptance == stored_config(store.header).acceptance

    play(store, stored_config(store.header), pool)
    assert (store.status(), store.rounds_done()) == (("completed", None), 2)
