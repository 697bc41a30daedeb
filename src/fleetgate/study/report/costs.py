"""What the study cost: steps, time and memory as recorded, and the bytes that its federated runs send."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from fleetgate.policy.model import encode_tensors
from fleetgate.report.blocks import Block, Column, Paragraph, Section, Table
from fleetgate.report.wording import listed
from fleetgate.store.contents import load_model
from fleetgate.study.evidence import Evidence
from fleetgate.study.execution.attempts import RunUsage, run_usage
from fleetgate.study.execution.diagnostic_data import SplitObservations
from fleetgate.study.execution.evaluation import Spent, load_episodes
from fleetgate.study.folder import find_store
from fleetgate.study.plan.suites import NEVER_SEALED
from fleetgate.study.report.cells import ARM, RUN_COUNT, columns_of
from fleetgate.study.report.measures import Outcomes
from fleetgate.study.report.runs import FinalRun, Runs

_PURPOSES = {
    "train": "Training",
    "score": "Scoring",
    "fit": "Fit grid",
    "serverops": "ServerOps",
    "distill": "Distilling",
}
_LEAD = [Column("Arm or stage", "text"), RUN_COUNT]
_MEGABITS = (1, 100)  # a second: slow, and fast
_SIZES = (4, 8, 16)
_SCALAR_BYTES = 8
_MB = 1e6
_HOUR = 3600


class _Group(NamedTuple):
    """A row of the tables: an arm, a stage, or the runs that amendments replaced."""

    name: str
    runs: Sequence[RunUsage]
    checks: Sequence[Spent]  # validation, diagnostics, and a pilot's evaluations
    tests: Sequence[Spent] = ()


def _final_groups(evidence: Evidence, runs: Runs, outcomes: Outcomes) -> list[_Group]:
    groups = []
    for arm, own in runs.by_arm.items():
        checks = [run.diagnostics.spent for run in own] + [
            m.spent for suite in NEVER_SEALED for m in outcomes.of(arm, suite)
        ]
        tests = [m.spent for suite in outcomes.suites if suite not in NEVER_SEALED for m in outcomes.of(arm, suite)]
        groups.append(_Group(arm, [run.usage for run in own], checks, tests))
    splits = sorted({run.diagnostics.split for run in runs.all})
    shared = [evidence.study.read(file, SplitObservations).spent for file in splits]
    return [*groups, _Group("Client survey", [], shared)]


def _earlier_groups(evidence: Evidence) -> list[_Group]:
    """What two stages share is charged to the first."""
    study, seen, groups = evidence.study, {slot.run for slot in evidence.design.slots}, []

    def unseen(names: Iterable[str]) -> list[str]:
        new = [name for name in dict.fromkeys(names) if name not in seen]
        seen.update(new)
        return new

    def usages(names: Iterable[str]) -> list[RunUsage]:
        return [run_usage(study, store) for name in unseen(names) if (store := find_store(study, name))]

    for stage, outcome in evidence.pilots.items():
        checks = [load_episodes(study, file).spent for file in unseen(outcome.episodes)]
        groups.append(_Group(stage.capitalize(), usages(outcome.runs), checks))
    if replaced := usages(slot.run for design in evidence.designs for slot in design.slots):
        groups.append(_Group("Replaced runs", replaced, []))
    return groups


def _steps(groups: Sequence[_Group]) -> Table:
    used = {key: title for key, title in _PURPOSES.items() if any(run.steps[key] for run in groups[-1].runs)}
    rows = [
        (
            *(group.name, len(group.runs)),
            *(sum(run.steps[purpose] for run in group.runs) for purpose in used),
            *(sum(spent.steps for spent in some) for some in (group.checks, group.tests)),
        )
        for group in groups
    ]
    columns = [*_LEAD, *(Column(title, "int") for title in (*used.values(), "Other evaluation", "Sealed tests"))]
    note = (
        "Summed over runs. Training and scoring steps are reported by the clients; the server counts the rest. Other "
        "evaluation is validation, the diagnostics' episodes and the pilots'. theta_0's steps are charged to no arm, "
        "and those of a round that did not finish are not known."
    )
    return Table("cost-ledger-steps", "Simulator steps by purpose", columns, rows, note)


def _time(groups: Sequence[_Group]) -> Table:
    def row(group: _Group) -> tuple[Any, ...]:
        attempts = [attempt for run in group.runs for attempt in run.attempts]
        cpu = [math.fsum(run.client_seconds for run in group.runs), math.fsum(run.server_seconds for run in group.runs)]
        cpu.append(math.fsum(spent.cpu_seconds for spent in (*group.checks, *group.tests)))
        gpu = None if any(run.config.device != "cpu" for run in group.runs) else 0.0
        wall = math.fsum(attempt.wall_seconds for attempt in attempts) / _HOUR if attempts else None
        peak = max((attempt.peak_mb for attempt in attempts), default=None)
        return group.name, len(group.runs), *(seconds / _HOUR for seconds in cpu), gpu, wall, peak

    columns = [*_LEAD, *(Column(f"CPU-hours, {who}", "number", 4) for who in ("clients", "server", "evaluation"))]
    columns += [Column("GPU-hours", "number", 1), Column("Wall hours of the runs", "number", 4)]
    columns.append(Column("Peak memory of a worker (MiB)", "int"))
    note = (
        "CPU time is that of the workers' jobs, failed attempts included; the coordinating process and the audit are "
        "not metered; GPU-hours are a dash if a GPU was used. Runs that share a machine overlap in wall time, and a "
        "worker's peak may stem from an earlier run."
    )
    return Table("cost-ledger-time", "Time and memory", columns, [row(group) for group in groups], note)


def costs(evidence: Evidence, runs: Runs, outcomes: Outcomes) -> Section:
    groups = [*_final_groups(evidence, runs, outcomes), *_earlier_groups(evidence)]
    every_run = [run for group in groups for run in group.runs]
    checks = [spent for group in groups for spent in group.checks]
    tests = [spent for group in groups for spent in group.tests]
    groups.append(_Group("All", every_run, checks, tests))
    words = "CPU-hours, GPU-hours and wall time measure different things, and are never added together."
    return Section("cost-ledger", "Cost ledger", [Paragraph(words), _steps(groups), _time(groups), *_traffic(runs)])


class _Traffic(NamedTuple):
    """Of one arm. Amounts are of a mean run."""

    clients: int
    uploads: float
    down: int  # bytes, each time
    up: int
    scalars: int
    client_steps: float
    client_seconds: float
    server_seconds: float

    def transfer_seconds(self, share: float = 1.0) -> list[float]:
        return [share * self.uploads * (self.down + self.up) * 8 / (speed * 1e6) for speed in _MEGABITS]


def _traffic_of(runs: list[FinalRun]) -> _Traffic:
    store, config = runs[0].store, runs[0].config
    model = load_model(store, store.header.initial_model_sha256)
    scalars = _SCALAR_BYTES * (4 if config.build_task().has_violations else 3)
    return _Traffic(
        clients=config.client_count,
        uploads=fmean(run.uploads for run in runs),
        down=len(model.blob),
        up=len(encode_tensors(model.parameters)) + scalars,
        scalars=scalars,
        client_steps=fmean(run.usage.client_steps for run in runs),
        client_seconds=fmean(run.usage.client_seconds for run in runs),
        server_seconds=fmean(run.usage.server_seconds for run in runs),
    )


def _traffic(runs: Runs) -> list[Block]:
    silent = list(runs.where(lambda run: run.arm.pooled or run.arm.merge.per_client))
    arms = {arm: _traffic_of(own) for arm, own in runs.by_arm.items() if arm not in silent}
    blocks: list[Block] = [_bytes(arms), _at_sizes(arms)] if arms else []
    if silent:
        blocks.append(Paragraph(f"Nothing is federated in {listed(silent)}, so no model needs to be sent."))
    return blocks


def _times() -> list[Column]:
    compute = [Column(f"CPU seconds, {who}", "number", 1) for who in ("clients", "server")]
    return [*compute, *(Column(f"Transfer at {speed} Mbit/s (s)", "number", 2) for speed in _MEGABITS)]


def _bytes(arms: dict[str, _Traffic]) -> Table:
    rows = [
        (
            *(arm, t.clients, t.uploads, t.uploads * t.down, t.uploads * t.up, 100 * t.scalars / t.up),
            *(t.client_seconds, t.server_seconds, *t.transfer_seconds()),
        )
        for arm, t in arms.items()
    ]
    columns = [ARM, *columns_of("int", "K", "Uploads", "Bytes down", "Bytes up")]
    columns += [Column("Scalars' share of bytes up (%)", "number", 4), *_times()]
    note = (
        "Means over runs. Bytes are payloads: a model down for each upload; parameters and the scalars (SR, CR, V and "
        f"D, {_SCALAR_BYTES} bytes each) up. Framing, encryption and telemetry are left out. Compute is measured. "
        "Transfer is calculated, for all clients sharing one link without latency."
    )
    return Table("cost-ledger-bytes", "Bytes, compute and transfer in one run", columns, rows, note)


def _at_sizes(arms: dict[str, _Traffic]) -> Table:
    rows = [
        (
            *(arm, size, "measured" if size == t.clients else f"computed from K = {t.clients}"),
            *(share * t.client_steps, share * t.uploads * t.down / _MB, share * t.uploads * t.up / _MB),
            *(share * t.client_seconds, t.server_seconds, *t.transfer_seconds(share)),
        )
        for arm, t in arms.items()
        for size in _SIZES
        for share in [size / t.clients]
    ]
    columns = [ARM, Column("K", "int"), Column("Basis", "text"), Column("Clients' steps", "int")]
    columns += [Column("MB down", "number", 2), Column("MB up", "number", 2), *_times()]
    note = (
        "Computed rows were not run: they multiply the measured figures of one client by K. The server's episodes do "
        "not depend on K."
    )
    title = f"One run at K = {listed(_SIZES)}"
    return Table("cost-ledger-sizes", title, columns, rows, note, folded=len(arms) > 4, keys=1)
