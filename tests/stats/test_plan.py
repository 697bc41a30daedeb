import re
import tomllib
from pathlib import Path

import pytest
import tomli_w

from fleetgate.core.errors import InputError
from fleetgate.core.settings import validated
from fleetgate.stats.plan import AnalysisPlan
from fleetgate.stats.seed_table import SeedRow
from fleetgate.stats.verdicts import analyze

MINE = {"family": "ablation", "contrast": {"mine": 1, "E6": -1}, "parts": [{"metric": "cr", "test": "lower"}]}
MANUAL = (Path(__file__).parents[2] / "docs" / "statistics.md").read_text()


def plan(**keys):
    return validated(AnalysisPlan, keys, "plan")


def test_the_defaults_are_the_methods_table():
    as_h1 = "cr_lower sr_non_inferior c_ind_non_inferior"
    as_h5, unsafe = as_h1.replace("cr_lower", "v_lower"), "c_ind_lower sr_non_inferior"
    ood = "sr_higher_moderate sr_non_inferior_severe c_ind_non_inferior_moderate c_ind_non_inferior_severe"
    found = {name: (c.family, c.contrast, " ".join(part.name for part in c.parts)) for name, c in plan().claims.items()}
    assert found == {
        "H1": ("confirmatory", {"E6": 1, "E1p": -1}, as_h1),
        "H1b": ("confirmatory", {"E5": 1, "E1p": -1}, as_h1),
        "H2": ("confirmatory", {"E6": 1, "E1p": -1}, ood),
        "H5": ("mechanism", {"E6": 1, "E5": -1}, as_h5),
        "lppo_under_fedavg": ("mechanism", {"E2p": 1, "E1p": -1}, as_h5),
        "sgda_under_lppo": ("mechanism", {"E6": 1, "E2p": -1}, unsafe),
        "serverops": ("mechanism", {"E1p": 1, "E1": -1}, unsafe),
        "interaction": ("mechanism", {"E6": 1, "E5": -1, "E2p": -1, "E1p": 1}, "v_differs"),
        "gate": ("ablation", {"E6": 1, "E8": -1}, as_h1),
        "difficulty": ("ablation", {"E6": 1, "E9p-N": -1}, as_h1),
        "H4": ("ablation", {"E6": 1, "E7": -1}, as_h1),
    }


def test_demotions_apply_once():
    demoted = plan().demoted(["H1", "H1b", "H2", "H5"])
    assert [part.name for part in demoted.claims["H1"].parts] == ["cr_lower"]
    assert [part.suite for part in demoted.claims["H2"].parts] == ["severe", "severe"]
    assert (demoted.claims["H1b"].family, len(demoted.claims["H1b"].parts)) == ("mechanism", 3)
    assert demoted.claims["H5"] == plan().claims["H5"]
    assert demoted.demoted(["H1", "H2"]) == demoted


def test_a_plan_survives_toml():
    own = plan(use=["H1", "mine"], claims={"mine": MINE}, margins={"sr": 0.02})
    assert (list(own.claims), own.margins) == (["H1", "mine"], {"sr": 0.02, "c_ind": 0.05})
    assert own.claims["mine"].statement == "mine - E6: CR lower."
    for before in (plan(), own.demoted(["H1"]), plan().demoted(["H1b", "H2"])):
        assert plan(**tomllib.loads(tomli_w.dumps(before.model_dump(mode="json")))) == before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"use": ["H11"]}, "did you mean 'H1'"),
        ({"claims": 3}, "claims = 3"),
        ({"margins": {"sr": 3}}, "margins.sr = 3"),
        ({"claims": {"x": MINE | {"family": "ablaton"}}}, "did you mean 'ablation'"),
        ({"claims": {"x": MINE | {"family": "sds"}}}, "11 SDS tests"),
        ({"claims": {"x": MINE | {"contrast": {"a": 1, "b": 1}}}}, "sum to 0"),
        ({"claims": {"x": MINE | {"parts": []}}}, "at least 1"),
        ({"claims": {"x": MINE | {"parts": MINE["parts"] * 2}}}, "listed twice"),
        ({"claims": {"x": MINE | {"parts": [{"metric": "cr", "test": "non_inferior"}]}}}, "needs a margin for cr"),
        ({"claims": {"x": MINE | {"demotion": {"keep": ["cr"]}}}}, "did you mean 'cr_lower'"),
        ({"claims": {"x": MINE | {"sgda_arm": "E5"}}}, "not in the contrast"),
    ],
)
def test_a_bad_plan_is_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        plan(**keys)


def test_the_manuals_example_runs():
    example = plan(**tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1])["analysis"])
    arms = {"mine": 0.1, "E1p": 0.2}
    rows = [
        SeedRow(arm, s, suite, 0.6, cr, 0.1, 0.1)
        for arm, cr in arms.items()
        for s in range(5)
        for suite in ("id", "severe")
    ]
    claim = analyze(rows, example)["claims"]["mine_is_safer"]
    assert (claim["p_adjusted"], claim["supported"], claim["tests"]["sr_non_inferior"]["margin"]) == (
        1 / 32,
        True,
        0.02,
    )
