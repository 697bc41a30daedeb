"""What the report keeps of each final run, whose records are read once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fleetgate.aggregate.acceptance.health import Health
from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.curves import Curve
from fleetgate.core.arrays import Vector
from fleetgate.federation.arms import Arm
from fleetgate.federation.config import RunConfig
from fleetgate.federation.summary import training_health
from fleetgate.report.plotting import looks
from fleetgate.sim.episode import EpisodeResult
from fleetgate.sim.task import Scenario, Task
from fleetgate.store.contents import episode_results
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.records import RoundRecord, Row
from fleetgate.store.verdicts import read_report
from fleetgate.study.evidence import Evidence
from fleetgate.study.execution.attempts import RunUsage, run_usage
from fleetgate.study.execution.diagnostic_data import RunDiagnostics, diagnostics_file
from fleetgate.study.plan.design import Slot

_CLIENT_COLUMNS = (
    *("weight", "beta_work", "e_c", "lambda_local", "lambda_saturation"),
    *("train_steps", "train_episodes", "train_c_ind"),
    *(f"ema_{name}" for channel in CHANNELS for name in (channel.letter, channel.bound)),
)
_ROUND_COLUMNS = (
    *("refit", "label", "flags", "k_eff", "beta_sched", "beta_work"),
    *("r_scale", "reward", "prev_reward", "agg_failed", "avg_failed"),
    *(name for channel in CHANNELS for name in (f"r2_{channel.letter}", f"clients_{channel.rate}")),
)


@dataclass(frozen=True, eq=False)
class FinalRun:
    slot: Slot
    config: RunConfig
    store: EmbeddedStore
    records: list[RoundRecord]  # with a thin summary, and no clients or state
    clients: dict[str, Vector]  # each is rounds x K, with NaN where a client did not take part
    expected_cr: Curve | None  # as last fitted
    diagnostics: RunDiagnostics
    audit: Row | None
    health: Health | None
    usage: RunUsage
    uploads: int  # one for each client in each round that it took part in

    @property
    def arm(self) -> Arm:
        return self.config.find_arm()

    @cached_property
    def task(self) -> Task:
        return self.config.build_task()

    @cached_property
    def scenarios(self) -> list[Scenario]:
        return self.task.clients()

    @property
    def diverged(self) -> bool:
        return len(self.records) < self.config.rounds

    def column(self, name: str) -> list[Any]:
        return [record.summary[name] for record in self.records]

    def numbers(self, name: str) -> Vector:
        return np.array(self.column(name), float)

    def flagged(self, flag: str) -> list[bool]:
        return [flag in flags for flags in self.column("flags")]

    def episodes(self, round_: int, *purposes: str) -> dict[str, list[EpisodeResult]]:
        """Those purposes that the round had. It reads a large blob."""
        found = zip(purposes, episode_results(self.store, self.records[round_], *purposes), strict=True)
        return {purpose: results for purpose, results in found if results}


def _read_run(evidence: Evidence, slot: Slot) -> FinalRun:
    store, config = evidence.store(slot), slot.run_config
    records = store.rounds(columns=("client_id", *_CLIENT_COLUMNS))
    values = np.full((len(records), config.client_count, len(_CLIENT_COLUMNS)), np.nan)
    for of_round, record in zip(values, records, strict=True):
        present = [row["client_id"] for row in record.clients]
        of_round[present] = np.array([[*map(row.get, _CLIENT_COLUMNS)] for row in record.clients], float)
    thin = [
        replace(r, summary={name: r.summary.get(name) for name in _ROUND_COLUMNS}, clients=[], models={}, state={})
        for r in records
    ]
    return FinalRun(
        slot=slot,
        config=config,
        store=store,
        records=thin,
        clients=dict(zip(_CLIENT_COLUMNS, np.moveaxis(values, -1, 0), strict=True)),
        expected_cr=Curve(**records[-1].state["fit"]["curves"]["c"]) if records else None,
        diagnostics=evidence.study.read(diagnostics_file(slot.run), RunDiagnostics),
        audit=read_report(store),
        health=training_health([record.summary for record in records], config),
        usage=run_usage(evidence.study, store),
        uploads=sum(len(record.clients) for record in records),
    )


ByArm = dict[str, list[FinalRun]]


class Runs:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.looks = evidence, looks(evidence.design.arms)
        self.all = [_read_run(evidence, slot) for slot in evidence.design.slots]
        self.by_arm = self.where(lambda _: True)

    def where(self, wanted: Callable[[FinalRun], object]) -> ByArm:
        """By label, in the plan's order. An arm without such a run is left out."""
        found: ByArm = {label: [] for label in self.looks}
        for run in filter(wanted, self.all):
            found[run.slot.arm].append(run)
        return {label: runs for label, runs in found.items() if runs}

    def played(self, wanted: Callable[[FinalRun], object] = lambda run: True) -> ByArm:
        """Of the runs that finished a round."""
        return self.where(lambda run: run.records and wanted(run))
