import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import grpc
import numpy as np
import pytest
from scipy.signal import lfilter

from fleetgate import __version__
from fleetgate.core.errors import InputError
from fleetgate.coupling import demos, synthetic
from fleetgate.coupling.client import Client
from fleetgate.coupling.config import CouplingConfig, coupling_toml, load_coupling_config
from fleetgate.coupling.fitting import fit, run_client
from fleetgate.coupling.meeting import Meeting
from fleetgate.coupling.problem import Observed, Problem, Timeline
from fleetgate.coupling.rpc import CouplingServicer
from fleetgate.coupling.server import Server
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.v1 import coupling_pb2 as pb
from support.dashboard import Dashboard
from support.processes import fleetgate, fleetgate_json
from support.servers import ROOT

QUICK = CouplingConfig(rounds=30)


def problem_of(config=QUICK, **design):
    system = synthetic.system(synthetic.Design(steps=300, **design), 0)
    return Problem(config, Timeline.of(np.arange(300) > 0, 0.7), system.observed)


def test_known_links_are_recovered_and_uncoupled_clients_have_none(pool):
    coupled, uncoupled, _ = demos.cases(CouplingConfig(), False)
    jobs = [pool.submit(demos.trial, case, seed) for case in (coupled, uncoupled) for seed in range(4)]
    found, nothing = demos.summaries([job.result() for job in jobs])
    assert min(found["auc"]["mean"], found["jacobian_correlation"]["mean"], found["cross_correlation"]["mean"]) > 0.9
    assert found["server"]["mean"] < found["augmented"]["mean"] < found["fixed"]["mean"]
    assert (nothing["largest_absent"]["most"] < 0.1, nothing["false_links"]["most"], found["missed_links"]["most"]) == (
        True,
        0,
        0,
    )


def test_in_the_platoon_influence_runs_from_leader_to_follower(pool):
    result = fit(demos.platoon_problem(CouplingConfig(), pool)).result
    names = list(result["clients"])
    assert {(link["source"], link["target"]) for link in result["links"]} == set(pairwise(names))


def two_clients(first, second):
    observed = [Observed(name, [name], values[:, None]) for name, values in (("a", first), ("b", second))]
    result = fit(Problem(CouplingConfig(rounds=200), Timeline.of(np.arange(len(first)) > 0, 0.7), observed)).result
    return [(link["source"], link["target"]) for link in result["links"]], " ".join(result["cautions"])


def test_a_slow_lag_is_a_link_and_what_misleads_gets_a_caution():
    a, noise = np.random.default_rng(0).normal(size=(2, 1500))
    slow = lfilter([1], [1, -0.95], a)
    links, cautions = two_clients(slow, lfilter([0, 0.05], [1, -0.95], slow + 0.5 * noise))
    assert (links, "states of a, b are as many as their columns" in cautions) == ([("a", "b")], True)
    assert two_clients(a.cumsum(), noise.cumsum())[0] == []
    assert "predict b far better" in two_clients(a, np.roll(a, 2) + 0.2 * noise)[1]
    assert "a, b all drift" in two_clients(a + np.linspace(0, 9, 1500), noise + np.linspace(0, 9, 1500))[1]


def test_held_out_rows_change_no_weight():
    changed = problem_of()
    for each in changed.observed:
        each.values[210:] = 3 * each.values[210:] + 1
    assert fit(changed).weights == fit(problem_of()).weights


def test_a_pair_that_the_graph_rules_out_has_no_influence():
    result = fit(problem_of(QUICK.model_copy(update={"sources": {"c0": ["c2"], "c1": []}}))).result
    assert [[size > 0 for size in own.values()] for own in result["influence"].values()] == [
        [1, 0, 1],
        [0, 1, 0],
        [1, 1, 1],
    ]
    with pytest.raises(InputError, match="sources: unknown client 'c9'"):
        fit(problem_of(QUICK.model_copy(update={"sources": {"c0": ["c9"]}})))


def messages(problem):
    """All that real clients send, as the server's end reads it off the wire."""
    heard, meeting = [], Meeting(problem.config, {name: m for m, name in enumerate(problem.names)})
    meeting.begin(problem.timeline)

    class Wiretap(grpc.ServerInterceptor):
        def intercept_service(self, continuation, details):
            handler = continuation(details)
            return handler._replace(
                request_deserializer=lambda data: (
                    heard.append((message := handler.request_deserializer(data), data)) or message
                )
            )

    listener = grpc.server(ThreadPoolExecutor(4), interceptors=[Wiretap()])
    CouplingServicer(meeting, Guard()).register(listener)
    address = f"127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
    listener.start()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda data: run_client(data, address, None), problem.client_data()))
    listener.stop(0).wait()
    return heard, meeting.server


def test_a_client_sends_its_states_and_predictions_and_no_observation():
    problem = problem_of(QUICK.model_copy(update={"latents": 1}))
    (heard, server), clients = messages(problem), [Client(data) for data in problem.client_data()]
    everything, others = b"".join(data for _, data in heard), (pb.EnterRequest, pb.AwaitRequest, pb.PredictRequest)
    assert all(len(data) < 32 for message, data in heard if isinstance(message, others))
    reports = [message for message, _ in heard if isinstance(message, pb.AccountRequest)]
    assert [(len(each.errors), each.ByteSize() < 200) for each in reports] == [(4, True)] * 3
    heard = [(message, data) for message, data in heard if not isinstance(message, (*others, pb.AccountRequest))]
    assert len(heard) == 3 * (1 + 30)
    for message, data in heard:
        matrix = message.states if isinstance(message, pb.IntroduceRequest) else message.predictions
        bare = type(message).FromString(data)
        bare.ClearField("ticket")
        envelope = len(bare.SerializeToString().replace(__version__.encode(), b"")) - len(matrix.values)
        assert len(message.ticket) == 16
        assert (matrix.columns, envelope < 24) == (1, True)
        if isinstance(message, pb.IntroduceRequest):
            assert matrix.values == clients[message.client_id].states.tobytes()
        elif message.round == 0:
            assert matrix.values == clients[message.client_id].predict(problem.timeline.train).states.tobytes()
    sent = [(m.states if isinstance(m, pb.IntroduceRequest) else m.predictions).values for m, _ in heard]
    assert sum(map(len, sent)) == sum(server.bytes_in)
    private = np.concatenate([each.values for each in problem.observed] + [client.y for client in clients])
    assert not np.isin(private, np.frombuffer(b"".join(sent))).any()
    for start in range(8):
        assert not np.isin(private, np.frombuffer(everything, count=len(everything) // 8 - 1, offset=start)).any()


def test_noise_of_the_asked_size_is_on_each_kind_of_message():
    def first_messages(noise):
        problem = problem_of(QUICK.model_copy(update={"noise": noise}))
        client, server = Client(problem.client_data()[0]), Server(problem.config, problem.timeline, problem.names)
        for number in range(3):
            server.introduce(number, client.states)
        prediction, sent = client.predict_batch(0)
        return client.introduction(), sent, server.exchange(0, 0, prediction.states) * sent.size / (2 * 0.25)

    gaps = [np.std(noisy - clean) for noisy, clean in zip(first_messages(0.5), first_messages(0.0), strict=True)]
    assert gaps == pytest.approx([0.5] * 3, rel=0.15)


def test_the_server_refuses_what_is_out_of_turn_misshapen_or_not_finite():
    problem = problem_of()
    server, rows = Server(QUICK, problem.timeline, problem.names), len(problem.timeline.train)
    for states in (np.ones((299, 1)), np.full((300, 1), np.nan)):
        with pytest.raises(InputError, match="client c0"):
            server.introduce(0, states)
    for number in range(3):
        server.introduce(number, np.ones((300, 1)))
    for round_, predicted in ((1, np.ones((rows, 1))), (0, np.ones((rows, 2))), (0, np.full((rows, 1), np.inf))):
        with pytest.raises(InputError, match="client c0"):
            server.exchange(0, round_, predicted)
    assert server.heads[0].losses == []


def test_a_printed_config_reads_back_the_same(tmp_path):
    config = load_coupling_config(None, ['table.ignore=["a \\"b\\"", "c,\\n]"]', 'clients.x=["é*"]', "sources.x=[]"])
    (tmp_path / "c.toml").write_text(coupling_toml(config), encoding="utf-8")
    assert load_coupling_config(tmp_path / "c.toml") == config


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A valve moves a tank's level, one step later."""
    folder, (valve, level, other) = tmp_path_factory.mktemp("home"), np.random.default_rng(0).normal(size=(3, 600))
    level = 0.4 * level + np.roll(valve, 1)
    rows = np.column_stack([np.arange(600), valve, level, 2 * level + other])
    np.savetxt(folder / "t.csv", rows, "%.5f", ",", header="t,<b>valve_open,=tank_level,=tank_mass", comments="")
    shutil.copy(ROOT / "examples/own_estimator.py", folder)
    return folder


def test_a_table_gives_one_result_on_both_transports_and_from_the_store(home):
    asked = ["coupling", "fit", "t.csv", "--set=rounds=100", "--set=noise=0.01", "--set=estimator=own_estimator:level"]
    result = fleetgate_json(*asked, cwd=home)
    assert fleetgate_json(*asked, "--transport=inprocess", cwd=home) == result
    assert result["influence"]["=tank"]["<b>valve"] > 0.4 > 0.1 > result["influence"]["<b>valve"]["=tank"]
    # The example's estimator expects a memory that this valve lacks.
    assert result["errors"]["<b>valve"]["fixed"] > 1.4 * result["errors"]["<b>valve"]["centralised"]

    assert fleetgate("copy", result["run_id"], "--to=copy", cwd=home).returncode == 0
    assert fleetgate_json("coupling", "show", "copy", "--out=again", cwd=home) == result
    page = (home / "again/report.html").read_text()
    assert (page == (home / "reports/coupling/report.html").read_text(), "<b>valve" in page) == (True, False)
    assert "'=tank" in (home / "again/tables/links.csv").read_text()
    assert "fleetgate coupling" in fleetgate("show", "copy", cwd=home).stderr
    with Dashboard(home / "log", "runs") as dashboard:
        assert [(row["kind"], row["status"]) for row in dashboard.rows("/runs", every_kind=True)] == [
            ("coupling", "completed")
        ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("1, 1), 0.8)", "1, 1), 0.7)", "the Jacobian of dynamics is not the slope of its value"),
        (
            "0.36 * self.initial_covariance",
            "np.ones(1)",
            r"process_noise must be a finite NumPy array of shape \(1, 1\)",
        ),
        ("0.01 * np", "0 * np", "sensor_noise must be above 0"),
        ("return Level(training)", "return 1 / 0", r"ZeroDivisionError.*line \d+"),
    ],
)
def test_a_faulty_estimator_is_refused_with_its_cause(old, new, words, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module = f"estimator_{len(words)}"
    (tmp_path / f"{module}.py").write_text((ROOT / "examples/own_estimator.py").read_text().replace(old, new))
    with pytest.raises(InputError, match=f"client c0: .*{words}"):
        fit(problem_of(QUICK.model_copy(update={"estimator": f"{module}:level"}), observations=1))


@pytest.mark.long
def test_the_demo_reports_every_case_and_sweep(tmp_path):
    asked = ["--seeds=2", "--sweeps", "--set=rounds=5", "--transport=inprocess", "--workers=1"]
    done = fleetgate("coupling", "demo", *asked, cwd=tmp_path)
    assert "Recovery of the known coupling" in done.stdout, done.stderr
    summaries = json.loads((tmp_path / "reports/coupling/result.json").read_text())["recovery"]["summaries"]
    sent = {row["case"]: row["bytes"]["mean"] for row in summaries}
    assert sent["observations = 32"] == sent["coupled"] == sent["latents = 4"] / 4 == sent["clients = 6"] / 2
    assert len(sent) == 12


def test_a_format_1_fit_opens_whole(tmp_path):
    """Never regenerated."""
    shutil.copytree(Path(__file__).parents[1] / "store/coupling_format_1", tmp_path / "fit")
    result = fleetgate_json("coupling", "show", "fit", cwd=tmp_path)
    assert (result["run_id"], result["influence"]["c1"]["c0"]) == ("coupling-M2-s0-v1-161e3d8855", 0.10799699152785101)
    assert (tmp_path / "reports/coupling/figures/over-time.svg").exists()
