import re

import pytest

from fleetgate.core.errors import InputError
from fleetgate.federation.config import RunConfig, departures, flattened
from fleetgate.federation.config_file import load_config, to_toml, with_listed_clients
from fleetgate.federation.definition import define_run
from fleetgate.sim.driving.task import THETA_0
from fleetgate.sim.jump import JumpTask

KNOBS = "bias = 0\nou = 0.5\nshock = 0\ntraffic = 1\ngeometry = 0.25\nvru = 1\n"
OWN = f"""arm = "mine"
seed = 3
[arms.mine]
rule = "a:b"
[[clients]]
name = 'Zürich "Nord"'
{KNOBS}[[clients]]
{KNOBS}"""


def load(tmp_path, data, *overrides):
    (tmp_path / "run.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_config(tmp_path / "run.toml", "smoke", overrides)


def test_the_protocol_preset_has_the_methods_constants():
    config = load_config(preset="protocol")
    constants = {
        **{"arm": "E6", "clients": 16, "rounds": 100, "iterations": 25, "engine": "metadrive", "scoring.episodes": 25},
        **{"ppo.rollout_steps": 2048, "ppo.epochs": 10, "ppo.minibatch": 64, "ppo.learning_rate": 3e-4},
        **{"ppo.clip": 0.2, "ppo.gamma": 0.99, "ppo.gamma_cost": 1, "ppo.gae_lambda": 0.95, "sgda.k_cap": 15},
        **{"penalty.lambda2": 3, "penalty.lambda3": 0.5, "lagrangian.eta": 0.01, "lagrangian.lambda_max": 10},
        **{"acceptance.n_eval": 48, "finetune.episodes": 4, "finetune.gradient_steps": 50, "finetune.minibatch": 64},
        **{"driving.horizon": 1000, "driving.t_ttc": 2, "driving.maps_per_stratum": 32},
    }
    assert constants.items() <= dict(flattened(config.as_dict())).items()
    assert departures(config) == {}


def test_an_override_beats_the_file_which_beats_the_preset(tmp_path):
    config = load(tmp_path, "rounds = 7\nseed = 1\n[ppo]\nepochs = 3", "seed=2", "sgda.lambda = 2")
    assert (config.clients, config.rounds, config.seed, config.ppo.rollout_steps, config.ppo.epochs) == (
        4,
        7,
        2,
        512,
        3,
    )
    assert {"rounds": 7, "sgda.lambda": 2}.items() <= departures(config).items()


@pytest.mark.parametrize(
    "saved",
    [
        OWN.encode("utf-8-sig"),
        OWN.replace("\n", "\r\n").encode(),
        OWN.replace("\n", "\r").encode(),
        OWN.encode("utf-16"),
        OWN.encode("cp1252"),
    ],
    ids=["BOM", "CRLF", "CR", "UTF-16", "Windows-1252"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, OWN)


def test_printed_toml_reads_back_as_the_same_config(tmp_path):
    for config in (RunConfig(), load(tmp_path, OWN, "curves.refit_every=inf")):
        assert load(tmp_path, to_toml(config)) == config
    assert [s.name for s in load(tmp_path, OWN).build_task().clients()] == ['Zürich "Nord"', "own/01"]


@pytest.mark.parametrize("count", [1, 8, 16, 19])
def test_listed_clients_are_the_designs_and_one_can_be_appended(tmp_path, count):
    config = load_config(overrides=[f"clients={count}", "driving.levels.train_high=0.7"])
    *listed, added = (
        load(tmp_path, f"{to_toml(with_listed_clients(config))}[[clients]]\n{KNOBS}").build_task().clients()
    )
    assert (listed, added.name) == (config.build_task().clients(), f"own/{count:02d}")
    with pytest.raises(InputError, match="only driving's clients"):
        with_listed_clients(load_config(overrides=["task=jump"]))


@pytest.mark.parametrize("spelling", ["E1p", "e1p", "E1'", "E1\N{PRIME}", "fedavg-ppo-ops"])
def test_an_arm_has_one_id_however_it_is_spelt(spelling):
    assert load_config(overrides=[f"arm={spelling}"]).arm == "E1p"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rouds=3", "unknown key 'rouds'; did you mean 'rounds'"),
        ("n_eval=6", "did you mean 'acceptance.n_eval'"),
        ("sgda.lamda=1", "did you mean 'sgda.lambda'"),
        ("driving.knob.bias_steer=0", "did you mean 'driving.knobs'"),
        ("rounds=0", "rounds = 0: should be greater than or equal to 1"),
        ("rounds=true", "rounds = True: should be a valid integer"),
        ("clients=100000", "clients = 100000: should be less than or equal to 4096"),
        ("acceptance.n_eval=50", "multiple of 6"),
        ("sgda.alpha=nan", "sgda.alpha = nan: should be a finite number"),
        ("sgda.alpha=0,3", "sgda.alpha = '0,3': should be a valid number"),
        ("sgda.beta_max=0.5", "beta_max must not be below beta_min"),
        ("ppo.minibatch=100", "must be a multiple of minibatch"),
        ("ppo=3", "ppo = 3: should be a table of keys"),
        ("curves.refit_every=0", "greater than or equal to 1, or should be 'never'"),
        ("arm=E66", "unknown arm 'E66'; did you mean 'E6'"),
        ("arms.E7.rule=a:b", "belongs to one of the method's arms"),
        (
            "arms.mine.learner=lag",
            "arms.mine.learner = 'lag': must be lppo-lag, ppo-penalty, fleet, pid-lagrangian, or",
        ),
        ("clients=[{bias=2}]", "clients.0.bias = 2"),
        ("engine=carla", "engine = 'carla': should be 'metadrive'"),
        ("rounds", "--set takes KEY=VALUE"),
    ],
)
def test_a_bad_key_or_value_is_named(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(overrides=[override])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"seed = 1\nrounds = = 3", "not valid TOML.*line 2"),
        (b"seed = 1\n\0\0", "not UTF-8 text"),
        (b"#" * (2**20 + 1), "larger than the limit of 1 MiB"),
        (b"format_version = 2", "format_version = 2"),
    ],
    ids=["syntax", "encoding", "size", "version"],
)
def test_a_bad_file_is_named(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, data)


def test_the_run_id_follows_content_and_not_paths_or_operation(tmp_path):
    (tmp_path / "copy.safetensors").write_bytes(THETA_0.read_bytes())
    run_id = define_run(load(tmp_path, "", "arm=E6")).header.run_id
    assert re.fullmatch(r"E6-K4-T2-E1-s0-v1-[0-9a-f]{10}", run_id)
    same = load(tmp_path, 'initial_model = "copy.safetensors"', "arm=E6", "operation.round_deadline=5", "sgda.lambda=1")
    other = load(tmp_path, "", "arm=E6", "sgda.mu=1")
    assert define_run(same).header.run_id == run_id != define_run(other).header.run_id


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('initial_model = "jump.safetensors"', "is for the task 'jump' with 2 inputs"),
        ('initial_model = "absent.safetensors"', "cannot read model"),
        ('initial_model = "~nobody-at-all/m"', "cannot read model"),
        ('initial_model = "a\\u0000"', "initial_model = "),
        ('arm = "E6"\nhidden = 32', "has 64 hidden units, but the config asks for 32"),
        ('arm = "m"\narms.m.rule = "no_such_module:f"', "cannot load the rule no_such_module:f"),
        ('arm = "m"\narms.m.rule = "json:no_such_function"', "has no function 'no_such_function'"),
        ('arm = "m"\narms.m.rule = "rule.py"', "or have the form module:function"),
        (f'[[clients]]\nname = "fit/00"\n{KNOBS}', "'fit/00' already belongs to another scenario"),
        ("clients = 4096\nrounds = 30000", "may be at most 500,000"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_it_starts(tmp_path, text, message):
    (tmp_path / "jump.safetensors").write_bytes(JumpTask(1).initial_model(64).blob)
    with pytest.raises(InputError, match=message):
        define_run(load(tmp_path, text), [tmp_path])
