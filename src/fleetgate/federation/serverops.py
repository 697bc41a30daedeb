"""Steps 7 and 8 of a round: test the candidates, then fine-tune the one that was chosen."""

from typing import NamedTuple

import numpy as np

from fleetgate.aggregate.acceptance import Label, Rollouts, Verdict, decide, pass_test
from fleetgate.federation.config import RunConfig
from fleetgate.federation.server_episodes import ServerEpisodes
from fleetgate.sim.model import Model, first_non_finite
from fleetgate.sim.task import Task


class Release(NamedTuple):
    models: dict[str, Model]  # the candidates, by name
    published: str | None  # which of them; None for the learners of an arm that never merges
    label: Label | None  # None in an arm without ServerOps
    flags: list[str]
    verdicts: dict[str, Verdict]


def server_ops(
    candidates: dict[str, Model],
    collapsed: bool,
    r_scale: float,
    round_: int,
    server: ServerEpisodes,
    config: RunConfig,
    task: Task,
) -> Release:
    """`candidates` has avg and prev, and agg unless the arm is FedAvg."""
    arm, accept, ft = config.find_arm(), task.suites()["accept"], task.suites()["ft"]
    episodes = accept.episodes(config.streams, round_, config.acceptance.n_eval // len(accept.scenarios))
    hard_layer = {scenario.name for scenario in accept.scenarios if scenario.hard}
    hard = np.array([episode.scenario in hard_layer for episode in episodes])

    def roll_out(purpose: str, model: Model) -> Rollouts:
        results = server.evaluate(purpose, model, episodes, config.acceptance_engine)
        return Rollouts(np.array([r.reward for r in results]), np.array([float(r.unsafe) for r in results]), hard)

    def test(name: str, model: Model) -> Verdict:
        return pass_test(roll_out(name, model), previous, r_scale, config.acceptance)

    # 7. Acceptance. A barred candidate is still tested, and a missing one is a sham, so that budgets are equal.
    previous = roll_out("prev", candidates["prev"])
    if "agg" not in candidates:
        roll_out("sham_agg", candidates["avg"])
    verdicts = {name: test(name, model) for name, model in sorted(candidates.items()) if name != "prev"}
    label, chosen = decide(verdicts.get("agg"), verdicts["avg"], collapsed) if arm.tests_decide else ("ACCEPT", "agg")
    flags = ["UNCONDITIONAL"] * (not arm.tests_decide)

    # 8. Fine-tuning, whatever the label. It is tested against prev, so that two tolerances cannot add up.
    samples = ft.episodes(config.streams, round_, config.finetune.episodes)
    tuned = server.finetune("ft_sample" if arm.finetunes else "sham_ft_sample", candidates[chosen], samples)
    if not arm.finetunes or first_non_finite(tuned.parameters):
        roll_out("sham_ft", candidates[chosen])
        return Release(candidates, chosen, label, flags + ["FT_ROLLBACK"] * arm.finetunes, verdicts)
    verdicts["ft"] = test("ft", tuned)
    published, flag = ("ft", "FT_APPLIED") if verdicts["ft"].passed or not arm.tests_decide else (chosen, "FT_ROLLBACK")
    return Release(candidates | {"ft": tuned}, published, label, [*flags, flag], verdicts)
