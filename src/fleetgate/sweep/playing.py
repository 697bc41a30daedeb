"""Training a sweep's runs, and driving their models on shared episodes. Finished work is kept in its folder."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Self

from fleetgate.core.errors import InputError
from fleetgate.core.files import write_atomic
from fleetgate.core.imports import module_files
from fleetgate.federation.config import RunConfig
from fleetgate.federation.definition import define_run
from fleetgate.federation.personal_report import handed_models, working_models
from fleetgate.federation.server.state import ClientModels
from fleetgate.lab.evaluation import OWN
from fleetgate.lab.evaluation import Evaluation as SuitePlan
from fleetgate.policy.model import Model
from fleetgate.report.wording import RATES, counted
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.episode import EpisodeResult, count
from fleetgate.store.code import remember_as_own
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.records import Row
from fleetgate.store.releases import own_releases
from fleetgate.study import journal
from fleetgate.study.execution.evaluation import Evaluation
from fleetgate.study.execution.runner import Runner
from fleetgate.study.execution.training import Run
from fleetgate.study.folder import MARKER, RUNS, Workspace, encode, find_store
from fleetgate.study.plan.conditions import differences
from fleetgate.sweep import inert
from fleetgate.sweep.grid import Grid
from fleetgate.workflow.runs import check_same_operation

WORKING = "working_"  # before a column that is of the last working model, and not of the release
_EPISODES_ON_THE_TWIN, _EPISODES_ELSEWHERE = 100, 10


class SweepFolder(Workspace):
    kind = "sweep"

    @classmethod
    def open_or_create(cls, folder: Path) -> Self:
        marker = folder / "sweep.json"
        if not marker.is_file():
            if (folder / MARKER).exists() or any(
                (folder / name).exists() for name in (RUNS, journal.LOG, "run.sqlite")
            ):
                raise InputError(f"{folder} holds a study or runs, and is no sweep; choose another --out")
            write_atomic(marker, encode({"created": journal.now()}))
        (sweep := cls(folder)).read_json(marker.name)
        return sweep


class SharedTest(NamedTuple):
    """The episodes that every model drives. No varied key changes them."""

    config: RunConfig
    plan: SuitePlan
    suite: str

    @classmethod
    def of(cls, grid: Grid, suite: str, engine: str | None, episodes: int | None) -> "SharedTest":
        # As in `evaluate`, so that it gives the same figures for any one run.
        banks = grid.base.driving.model_copy(update={"maps_per_stratum": DrivingSettings().maps_per_stratum})
        config = grid.base.model_copy(update={"seed": 0} | ({} if grid.base.own_task else {"driving": banks}))
        engine = engine or (None if config.own_task else config.engine)
        fast = config.build_task(engine).engine != "metadrive"
        plan = SuitePlan(config, engine, suite, episodes or (_EPISODES_ON_THE_TWIN if fast else _EPISODES_ELSEWHERE))
        worlds = [key for key in grid.varied if key.partition(".")[0] in ("clients", "driving")]
        if worlds and plan.by_client:
            raise InputError(
                f"the suite `{OWN}` is each client's own scenario, so {worlds[0]} cannot be varied with it"
            )
        return cls(config, plan, suite)

    def by(self, models: Sequence[Model]) -> Evaluation:
        """Several models take turns, or on the suite `own` each drives its client's scenario."""
        engine = self.config.engine if self.config.own_task else self.plan.engine
        return Evaluation(self.config, models, self.plan.episodes, engine, self.plan.by_client)

    def rates(self, results: list[EpisodeResult]) -> Row:
        rates = count(results).rates()
        lacking = ("or", "v_prox") if self.config.own_task else ()
        return {name: rates[name] for name in RATES if name not in lacking} | {
            "reward": fmean(result.reward for result in results)
        }


def _stored(sweep: Workspace, config: RunConfig, code_folders: Sequence[Path]) -> Run:
    """Its folder is its id, so a later sweep in the same place finds every run that the two share."""
    definition = define_run(config, code_folders)
    name = definition.header.run_id
    if store := find_store(sweep, name):
        check_same_operation(store, config)
    else:
        remember_as_own(EmbeddedStore.create(sweep.run_folder(name), *definition).header)
    return Run(name, config)


def _changes_since_begun(runner: Runner[Workspace], run: Run, code_folders: Sequence[Path]) -> list[str]:
    """In what its id does not cover: our code, the machine, and the modules that the user's parts import."""
    sweep, file = runner.study, f"conditions/{run.name}.json"
    files = module_files(code_folders, run.config.named_modules)
    now = runner.executor.conditions() | {name: journal.sha256(source) for name, source in files.items()}
    if not ((store := find_store(sweep, run.name)) and store.rounds_done() and sweep.has(file)):
        sweep.write_json(file, {"conditions": now})
    return differences(sweep.read_json(file)["conditions"], now)


def play(runner: Runner[Workspace], grid: Grid, test: SharedTest, code_folders: Sequence[Path]) -> dict[str, Any]:
    """What `sweep --json` prints."""
    notes = inert.foreseen(grid)
    for note in notes:
        runner.progress.say(f"Note: {note}")
    # Seed by seed, so that a sweep that is under way has every value.
    points = [(cell, cell.configs[place]) for place in range(len(grid.seeds)) for cell in grid.cells]
    runs = [_stored(runner.study, config, code_folders) for _, config in points]
    changes = {run.name: found for run in runs if (found := _changes_since_begun(runner, run, code_folders))}
    if changes:
        notes.append(
            f"{len(changes)} of the runs began under other conditions: {'; '.join(next(iter(changes.values())))}. "
            "That may pass for an effect of a key. For like runs, choose another --out."
        )
        runner.progress.say(f"Note: {notes[-1]}")
    runner.progress.say(f"{counted(len(dict(runs)), 'run')}, in {runner.study.folder / RUNS}")
    rows: list[Row] = []
    for (cell, config), store in zip(points, runner.train("training", runs), strict=True):
        runner.progress.update("evaluating", f"run {len(rows) + 1} of {len(points)}", len(rows) / len(points))
        rows.append(cell.values | {"seed": config.seed} | _outcome(runner, store, test))
    rows = [row for place in range(len(grid.cells)) for row in rows[place :: len(grid.cells)]]
    return {
        "varied": grid.varied,
        "seeds": grid.seeds,
        "suite": test.suite,
        "engine": test.plan.task.engine,
        "namespace": test.config.namespace,
        "episodes": len(test.plan.episodes),
        "generic_cost": test.config.generic_cost,
        "notes": [*notes, *inert.observed(grid, rows)],
        "rows": rows,
    }


def _outcome(runner: Runner[Workspace], store: EmbeddedStore, test: SharedTest) -> Row:
    release = own_releases(store, store.summaries())[-1]  # a choice by hand is no effect of a key
    by_client = test.plan.by_client
    models = handed_models(store, release.round, by_client=by_client), working_models(store, by_client=by_client)
    hashes = [side[0].sha256 if len(side) == 1 else ClientModels(side).sha256 for side in models]
    quiet = Runner(runner.study, runner.executor)
    released, working = (test.rates(each.episodes) for each in quiet.evaluate("", list(map(test.by, models))))
    return {
        **released,
        "release_round": release.round,
        "model_sha256": hashes[0],
        **{WORKING + name: value for name, value in working.items()},
        "working_sha256": hashes[1],
        "status": store.status().state,
        "run": store.header.run_id,
    }
