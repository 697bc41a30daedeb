import numpy as np
import pytest

from fleetgate.core.errors import InputError
from fleetgate.coupling import demos, synthetic
from fleetgate.coupling.config import CouplingConfig
from fleetgate.coupling.fitting import fit
from fleetgate.coupling.own_estimator import _check_estimator
from support.processes import fleetgate, fleetgate_json

CASES = {case.name: case for case in demos.own_block_cases(CouplingConfig())}


@pytest.mark.parametrize("latents", [1, 3])
def test_without_links_the_own_block_is_the_whole_truth(latents):
    system = synthetic.system(synthetic.Design(latents=latents, coupled=False, steps=3000, sensor_noise=0.3), 0)
    for m, model in enumerate(system.own_blocks(shared=False)):
        _check_estimator(model, 8)
        states = system.states[:, m]
        moved = states[1:] - model.dynamics(states[:-1])[0]
        seen = system.observed[m].values - model.observation(states)[0]
        assert moved.var(axis=0) == pytest.approx(np.diag(model.process_noise), rel=0.1)
        assert seen.var(axis=0) == pytest.approx(model.sensor_noise, rel=0.1)


def test_the_augmentation_pays_only_where_the_filter_is_wrong(pool):
    names = ["coupled, own-block, anchor = 0", "coupled, fitted, anchor = 0", "uncoupled, own-block, anchor = 0"]
    jobs = [pool.submit(demos.trial, CASES[name], seed) for name in names for seed in range(100, 104)]
    wrong, fitted, right = (row["augmented_change"]["mean"] for row in demos.summaries([job.result() for job in jobs]))
    assert wrong < -0.05
    assert wrong < 2 * fitted
    assert abs(right) < 0.01


def test_a_link_is_in_a_loop_if_influence_comes_back():
    links = np.zeros((4, 4), bool)
    links[[1, 2, 0, 3], [0, 1, 2, 2]] = True  # a ring of three, and one link out of it
    found = links & np.array([False, False, True, False])
    assert demos._in_loops(links, found) == {"loop_links": 3, "loop_links_found": 1}


def test_each_kind_of_filter_is_a_fit_of_its_own():
    cases = [case for name, case in CASES.items() if name.startswith("coupled") and name.endswith("= 0")]
    short = [case._replace(config=case.config.model_copy(update={"rounds": 2})) for case in cases]
    results = [fit(demos.synthetic_problem(case)).result for case in short]
    assert [len({each[name] for each in results}) for name in ("run_id", "model_sha256", "data_sha256")] == [3, 3, 1]


def test_a_demos_filter_is_refused_for_other_data():
    problem = demos.synthetic_problem(CASES["coupled, own-block, anchor = 0"])
    with pytest.raises(InputError, match="only for that system"):
        fit(problem._replace(config=problem.config.model_copy(update={"seed": 1})))


def test_the_demo_shows_the_papers_case_first_and_over_grpc(tmp_path):
    asked = ["coupling", "demo", "own-block", "--seeds=2", "--set=rounds=3", "--set=anchor=0", "--out=out"]
    result = fleetgate_json(*asked, cwd=tmp_path)
    first = result["recovery"]["rows"][0]
    assert (first["case"], len(result["recovery"]["summaries"])) == ("coupled, own-block, anchor = 0", 12)
    assert np.mean([own["augmented"] for own in result["errors"].values()]) == first["augmented"]
    assert "An own-share filter has" in (tmp_path / "out/report.html").read_text()
    assert "always plays all" in fleetgate(*asked, "--sweeps", cwd=tmp_path).stderr
