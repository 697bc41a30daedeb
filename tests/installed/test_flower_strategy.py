"""The strategy in Flower's own loop, with replies made in this process."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flowers
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords
from flwr.supercore.task_identity import TaskIdentity

from fleetgate import InputError, Sgda
from fleetgate.aggregate.merge.mean import weighted_average
from fleetgate.aggregate.optimiser.fedadam import FedAdam
from fleetgate.aggregate.optimiser.fedavgm import FedAvgM
from fleetgate.aggregate.settings import FedAdamSettings, FedAvgMSettings
from fleetgate.federation import jobs
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.interfaces import Assignment
from fleetgate.integrations.flower import Releases, ServerOps, SgdaStrategy
from fleetgate.policy.model import decode_tensors
from fleetgate.sim.episode import by_scenario, count
from support.federation import create, jump_config, play

GRID = {"d": [0, 0.5, 1], "sr": [0.9, 0.7, 0.5], "cr": [0, 0.1, 0.3], "episodes": 10}
FAIR = {"d": 0.5, "sr": 0.7, "cr": 0.1, "episodes": 10}


@pytest.fixture(autouse=True, scope="module")
def inside_a_server_app():
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1


def record(arrays):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def arrays_of(record):
    return {name: array.numpy() for name, array in record.items()}


class Fleet:
    """A grid whose nodes answer by `answer(node, message)`, with arrays and metrics or with an Error."""

    def __init__(self, nodes, answer):
        self.nodes, self.answer = nodes, answer

    def get_node_ids(self):
        return range(self.nodes)

    def send_and_receive(self, messages, timeout):
        for message in messages:
            answer = self.answer(message.metadata.dst_node_id, message)
            if not isinstance(answer, Error):
                answer = RecordDict({"arrays": record(answer[0]), "metrics": MetricRecord(answer[1])})
            yield Message(answer, reply_to=message)


def one_round(answers, model=None, score_grid=lambda *_: GRID, **options):
    strategy = SgdaStrategy(score_grid, fraction_evaluate=0.0, **options)
    fleet = Fleet(len(answers), lambda node, _: answers[node])
    result = strategy.start(fleet, record(model or {"w": [0.0, 0.0]}), num_rounds=1)
    return arrays_of(result.arrays), result.train_metrics_clientapp[1]


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (
            FedAvgM(FedAvgMSettings(mu=0.9, rate=0.7)),
            flowers.FedAvgM,
            {"server_momentum": 0.9, "server_learning_rate": 0.7},
        ),
        (FedAdam(FedAdamSettings(rate=0.1)), flowers.FedAdam, {}),
        (
            FedAdam(FedAdamSettings(rate=0.03, beta_1=0.5, beta_2=0.8, tau=0.1)),
            flowers.FedAdam,
            {"eta": 0.03, "beta_1": 0.5, "beta_2": 0.8, "tau": 0.1},
        ),
    ],
)
def test_our_server_optimisers_are_flowers(ours, theirs, options):
    first, *goals = np.random.default_rng(0).normal(size=(4, 20)).astype(np.float32)

    def trained(node, model):
        return {"w": model["w"] + np.float32(0.3) * np.tanh(goals[node] - model["w"])}

    fleet = Fleet(3, lambda node, message: (trained(node, arrays_of(message.content["arrays"])), {"num-examples": 1}))
    result = theirs(fraction_evaluate=0.0, **options).start(fleet, record({"w": first}), num_rounds=8)
    model, state = {"w": first}, {}
    for _ in range(8):
        model = ours(model, weighted_average([trained(node, model) for node in range(3)], np.full(3, 1 / 3)), state)
    assert model["w"].dtype == np.float32
    np.testing.assert_allclose(model["w"], arrays_of(result.arrays)["w"], atol=1e-5)


def test_a_whole_run_has_the_weights_labels_and_model_of_our_aggregator(tmp_path, pool):
    config = jump_config(
        "arm=E5",
        "rounds=6",
        "ppo.learning_rate=0.02",
        "acceptance.reward_margin=0",
        "acceptance.eps_c=0",
        "sgda.beta_max=9",
        "defence.enabled=false",
    )
    ours, task, evaluator = (
        play(create(tmp_path, config), config, pool),
        config.build_task(),
        PoolEvaluator(config, pool),
    )
    suites, start = task.suites(), task.initial_model(config.hidden)

    def played(suite, each, server_round, arrays):
        keys = suites[suite].episodes(config.streams, server_round - 1, each)
        return start.with_parameters(arrays_of(arrays)), keys

    def score_grid(*arguments):
        results = by_scenario(evaluator.evaluate(*played("fit", 10, *arguments), "", id)).values()
        rates = {name: [count(own).rates()[name] for own in results] for name in ("sr", "cr")}
        return rates | {"d": [scenario.difficulty for scenario in suites["fit"].scenarios], "episodes": 10}

    def roll_out(*arguments):
        results = evaluator.evaluate(*played("accept", 4, *arguments), "", id)
        hard = np.repeat([scenario.hard for scenario in suites["accept"].scenarios], 4)
        return {"reward": [r.reward for r in results], "unsafe": [r.unsafe for r in results], "hard": hard}

    def finetune(*arguments):
        return record(evaluator.finetune(*played("ft", 4, *arguments))[0].parameters)

    def answer(node, message):
        assignment = Assignment("", message.content["config"]["server-round"] - 1, 3 - node)
        model = start.with_parameters(arrays_of(message.content["arrays"]))
        upload = pool.submit(jobs.train_and_score, config, assignment, model).result().upload
        metrics = {"sr": upload.sr, "cr": upload.cr, "d": upload.d, "episodes": 10, "client-id": 3 - node}
        return decode_tensors(upload.parameters), metrics | {"num-examples": 192}

    ops = ServerOps(roll_out, r_scale=ours.summaries()[0]["r_scale"], finetune=finetune, reward_margin=0, eps_c=0)
    strategy = SgdaStrategy(score_grid, rule=Sgda(beta_max=9), refit_every=2, server_ops=ops, fraction_evaluate=0.0)
    result = strategy.start(Fleet(4, answer), record(start.parameters), num_rounds=6)

    for ours_round, theirs in zip(ours.rounds(), result.train_metrics_clientapp.values(), strict=True):
        assert theirs["weights"] == [row["weight"] for row in ours_round.clients]
        assert theirs[ours_round.summary["label"].lower()] == 1
        assert theirs["ft_applied"] == ("FT_APPLIED" in ours_round.summary["flags"])
    assert len({row["label"] for row in ours.summaries()}) > 1
    assert start.with_parameters(arrays_of(result.arrays)).sha256 == ours.summaries()[-1]["model_sha256"]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (({"w": [np.nan, 1]}, FAIR), "NaN or infinity"),
        (({"w": [1.0]}, FAIR), "has shape (1,), not (2,)"),
        (({"u": [1.0, 1.0]}, FAIR), "not part of the model"),
        (({"w": [1.0, 1.0]}, FAIR | {"cr": 1.5}), "cr is 1.5"),
        (({"w": [1.0, 1.0]}, FAIR | {"v": 0.1}), "the fit grid has none"),
        (({"w": [1.0, 1.0]}, FAIR | {"num-examples": 0}), "above 0"),
        (({"w": [1.0, 1.0]}, {"sr": 0.7}), "needs the number 'd'"),
        (Error(0, "no fuel"), "no fuel"),
    ],
)
def test_a_bad_reply_is_left_out_with_the_reason(bad, words, caplog):
    arrays, metrics = one_round([({"w": [1.0, 2.0]}, FAIR), bad, ({"w": [3.0, 4.0]}, FAIR)])
    assert arrays["w"] == pytest.approx([2, 3])
    assert (metrics["clients"], metrics["refused"]) == ([0, 2], 1)
    assert words in caplog.text


def test_with_no_valid_reply_the_model_stays():
    arrays, metrics = one_round([Error(0, "a"), Error(0, "b")], {"w": np.full(2, 7.0)})
    assert (arrays["w"].tolist(), metrics) == ([7, 7], MetricRecord({"refused": 2}))


def test_examples_are_shares_and_each_array_keeps_its_type_and_place():
    def model(x):
        return {"z": np.full(2, x, np.float16), "count": np.array(x, np.int64), "a": np.full(1, x, np.float64)}

    arrays, _ = one_round([(model(1), FAIR | {"num-examples": 1}), (model(6), FAIR | {"num-examples": 3})], model(0))
    assert [(name, array.dtype, array.shape) for name, array in arrays.items()] == [
        (name, array.dtype, array.shape) for name, array in model(0).items()
    ]
    assert (arrays["z"][0], arrays["count"], arrays["a"][0]) == (4.75, 5, pytest.approx(4.75))


def masked(w, mask=-np.inf, lowest=np.inf):
    """`lowest` is a running minimum, which is infinite until it has seen data."""
    return {"w": [w], "mask": [0, mask], "unused": np.array(np.nan), "lowest": [lowest]}


@pytest.mark.filterwarnings("error")
def test_the_models_own_infinities_stay_and_new_ones_are_left_out():
    replies = [masked(1.0, lowest=2), masked(2.0, lowest=4), masked(9.0, np.inf), masked(9.0, np.nan), masked(-np.inf)]
    arrays, metrics = one_round([(reply, FAIR) for reply in replies], masked(0.0))
    assert metrics["clients"] == [0, 1]
    np.testing.assert_equal(arrays, masked(1.5, lowest=3))


def test_a_finetuned_model_may_keep_its_mask():
    ops = ServerOps(rewarded(lambda w: 0), r_scale=1, finetune=lambda *_: record(masked(7.0)))
    arrays, _ = one_round([(masked(1.0), FAIR)] * 2, masked(0.0), server_ops=ops)
    np.testing.assert_equal(arrays, masked(7.0))


@pytest.mark.parametrize("share", [{"num-examples": 10}, {}], ids=["one has it", "none has it"])
def test_without_a_share_in_every_reply_models_and_metrics_are_averaged_equally(share):
    answers = [({"w": [1.0]}, FAIR | {"loss": 2.0}), ({"w": [2.0]}, FAIR | {"loss": 4.0} | share)]
    strategy = SgdaStrategy(lambda *_: GRID, train_metrics_aggr_fn=aggregate_metricrecords)
    result = strategy.start(Fleet(2, lambda node, _: answers[node]), record({"w": [0.0]}), num_rounds=1)
    assert arrays_of(result.arrays)["w"].tolist() == [1.5]
    assert (result.train_metrics_clientapp[1]["loss"], result.evaluate_metrics_clientapp[1]["loss"]) == (3, 3)


def rewarded(reward):
    return lambda _, arrays: {"reward": [reward(arrays_of(arrays)["w"][0])] * 4, "unsafe": 0, "hard": True}


@pytest.mark.parametrize(
    ("reward", "label", "published"),
    [(lambda w: 0, "accept", 1), (lambda w: -(0.5 < w < 1.9), "fallback", 2), (lambda w: -w, "revert", 0)],
)
def test_server_ops_publishes_what_passes_and_drops_a_diverged_finetune(reward, label, published):
    ops = ServerOps(
        rewarded(lambda w: float(reward(float(w)))), r_scale=1, finetune=lambda *_: record({"w": [np.inf, 0]})
    )
    answers = [({"w": [1.0, 0]}, FAIR), ({"w": [3.0, 0]}, FAIR | {"sr": 0, "cr": 1})]
    arrays, metrics = one_round(answers, server_ops=ops, rule=Sgda(entropy_floor=0))
    assert (metrics[label], metrics["ft_applied"]) == (1, 0)
    assert arrays["w"][0] == pytest.approx(published, abs=0.01)


def test_collapsed_weights_bar_the_aggregate():
    answers = [({"w": [1.0, 0]}, FAIR), ({"w": [3.0, 0]}, FAIR | {"sr": 0, "cr": 1})]
    _, metrics = one_round(answers, server_ops=ServerOps(rewarded(lambda w: 0), r_scale=1))
    assert (metrics["collapsed"], metrics["fallback"]) == (1, 1)


@pytest.mark.parametrize(
    ("options", "metrics", "words"),
    [
        ({"score_grid": lambda *_: {"sr": [1]}}, [{}, {}], "score_grid must return"),
        ({"server_ops": ServerOps(lambda *_: [1], r_scale=1)}, [{}, {}], "roll_out must return"),
        ({}, [{"client-id": 7}, {"client-id": 7}], "two replies have the client-id 7"),
    ],
)
def test_a_mistake_in_the_app_is_named(options, metrics, words):
    with pytest.raises(InputError, match=words):
        one_round([({"w": [1.0, 0]}, FAIR | own) for own in metrics], **options)


def test_releases_keep_the_best_model_and_send_a_worse_one_back():
    def drive(server_round, arrays, episodes):
        luck = np.random.default_rng([server_round, episodes.start]).random(len(episodes))
        unsafe = luck < arrays_of(arrays)["w"][0]
        return {"success": ~unsafe, "collision": unsafe, "unsafe": unsafe, "reward": 1.0 - unsafe}

    hazards, sent = iter([0.2, 0.2, 0.45, 0.45, 0.2, 0.2]), []

    def answer(node, message):
        sent.append(arrays_of(message.content["arrays"])["w"][0])
        return {"w": [next(hazards)]}, FAIR

    releases = Releases(drive)
    strategy = SgdaStrategy(lambda *_: GRID, releases=releases, fraction_evaluate=0.0)
    metrics = strategy.start(Fleet(2, answer), record({"w": [0.4]}), num_rounds=3).train_metrics_clientapp
    assert [(each["released"], each["rolled_back"]) for each in metrics.values()] == [(1, 0), (0, 1), (0, 0)]
    assert (releases.round, arrays_of(releases.arrays)["w"][0], sent[-1]) == (1, pytest.approx(0.2), pytest.approx(0.2))
    with pytest.raises(InputError, match="serves one run"):
        strategy.start(Fleet(2, answer), releases.arrays, num_rounds=1)
