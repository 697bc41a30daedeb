"""`evaluate` and `warmstart`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetgate.cli import text
from fleetgate.cli.options import ConfigFile, Json, Learner, Overrides, Round, Workers, worker_count
from fleetgate.errors import InputError, unknown

if TYPE_CHECKING:
    from fleetgate.federation.config import RunConfig
    from fleetgate.sim.episode import EpisodeResult
    from fleetgate.sim.model import Model
    from fleetgate.sim.task import Suite

_PRIVATE = "its site has a scenario of its own, which the server does not know"


def _is_run(source: str) -> bool:
    return not (source == "initial" or Path(source).is_file() or source.endswith(".safetensors"))


def subject(source: str, round_: int | None, overrides: list[str]) -> tuple["Model", "RunConfig"]:
    """For a command that takes a single model."""
    (model, *others), config = _subjects(source, round_, overrides)
    if others:
        raise InputError(f"{source} has a model for each client; `export --model FILE --client N` writes one")
    return model, config


def _subjects(
    source: str, round_: int | None, overrides: list[str], client: int | None = None
) -> tuple[list["Model"], "RunConfig"]:
    """The model, or each of R1's, and the config under which to evaluate it."""
    from fleetgate.cli.runs import open_run
    from fleetgate.federation.config_file import with_overrides
    from fleetgate.federation.definition import check_model_fits, initial_model
    from fleetgate.sim.driving.settings import DrivingSettings
    from fleetgate.sim.model import read_model
    from fleetgate.store.contents import published_models

    if (round_, client) != (None, None) and not _is_run(source):
        raise InputError(f"{'--client' if round_ is None else '--round'} goes with a run")
    if source == "initial":
        config = with_overrides({}, overrides)
        return [initial_model(config, config.build_task())], config
    if not _is_run(source):
        models = [read_model(Path(source))]
        config = with_overrides({"task": models[0].task}, overrides)
    else:
        store = open_run(source)
        models = published_models(store, round_, client)
        # The full map bank whatever the run's size, so that any two models meet the same episodes.
        config = with_overrides(
            store.header.config, [f"driving.maps_per_stratum={DrivingSettings().maps_per_stratum}", *overrides]
        )
    check_model_fits(models[0], config.build_task(), source)
    return models, config


def check_unsealed(source: str, name: str, suite: "Suite") -> None:
    from fleetgate.cli.runs import local_folder, open_run
    from fleetgate.study import seal

    if source != "initial":
        seal.check_unsealed(local_folder(open_run(source)) if _is_run(source) else Path(source), name, suite.role)


def _card(models: list["Model"], results: list["EpisodeResult"], suite: "Suite") -> dict[str, Any]:
    """Of several learners it has the mean of their results, and each one's."""
    from fleetgate.federation.candidates import Learners
    from fleetgate.federation.report_card import report_card
    from fleetgate.sim.episode import count

    card, each = report_card(results, suite, len(models)), len(results) // len(models)
    if len(models) == 1:
        return {"model_sha256": models[0].sha256} | card
    learners = [
        {"client_id": id_, "model_sha256": model.sha256} | count(results[id_ * each : (id_ + 1) * each]).rates()
        for id_, model in enumerate(models)
    ]
    return {"model_sha256": Learners(models).sha256} | card | {"learners": learners}


def evaluate(
    source: Annotated[
        str, typer.Argument(metavar="RUN_OR_MODEL", help="A run, a model file, or `initial` for theta_0.")
    ],
    suite: Annotated[str, typer.Option(help="train, clients, validation, id, mild, moderate, severe, ...")] = "train",
    engine: Annotated[
        str | None, typer.Option(help="metadrive or twin.", show_default="the run's test_engine, else metadrive")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, max=100_000, help="Episodes of each scenario.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Picks the episodes.")] = 0,
    namespace: Annotated[str, typer.Option(help="Whose seeds and maps; `main` has the final tests'.")] = "development",
    against: Annotated[
        str | None, typer.Option(metavar="RUN_OR_MODEL", help="Drive this one too, and show the two side by side.")
    ] = None,
    round_: Round = None,
    client: Learner = None,
    overrides: Overrides = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Measure a model on a suite of scenarios, with mean actions. Each of R1's learners drives it all."""
    from fleetgate.cli.display import Tally
    from fleetgate.cli.runs import open_run
    from fleetgate.federation.evaluator import PoolEvaluator
    from fleetgate.federation.pool import WorkerPool
    from fleetgate.federation.report_card import paired_differences
    from fleetgate.scenarios.streams import MAX_ROUNDS
    from fleetgate.sim.model import decode_model
    from fleetgate.sim.task import Suite
    from fleetgate.store.contents import own_scenario_clients

    if any(override.partition("=")[0].strip() in ("engine", "accept_engine") for override in overrides or []):
        raise InputError("that key sets where a run trains; choose where to evaluate with --engine")
    flags = [f"seed={seed}", f"namespace={namespace}"]
    own, config = _subjects(source, round_, [*flags, *(overrides or [])], client)
    engine = engine or config.test_engine
    task, sides = config.build_task(engine), [own]
    if against == "initial" and _is_run(source):
        store = open_run(source)
        sides.append([decode_model(store.get_blob(store.header.initial_model_sha256), "that the run began with")])
    elif against:
        sides.append(_subjects(against, None, [f"task={config.task}"])[0])
    private = own_scenario_clients(open_run(source)) if suite == "clients" and _is_run(source) else []
    if not (known := [scenario for id_, scenario in enumerate(task.clients()) if id_ not in private]):
        raise InputError(f"the suite `clients` cannot be driven here: for every client, {_PRIVATE}")
    suites = task.suites() | {"clients": Suite("validation", known)}
    if suite not in suites:
        raise unknown("suite", suite, suites)
    for named in filter(None, (source, against)):
        check_unsealed(named, suite, suites[suite])
    # On the streams that rounds use, take a round that no run reaches: those episodes are fresh.
    spare_round = MAX_ROUNDS - 1 if suites[suite].role in ("fit", "accept", "ft", "distill") else 0
    keys = suites[suite].episodes(config.streams, spare_round, episodes)

    with (
        WorkerPool(worker_count(workers), config.operation) as pool,
        Tally(sys.stderr, "episode", sum(map(len, sides)) * len(keys)) as tally,
    ):
        evaluator = PoolEvaluator(config, pool)
        results, *others = (
            [
                result
                for model in side
                for result in evaluator.evaluate(model, keys, engine, lambda r: tally.add(r.steps))
            ]
            for side in sides
        )
    card: dict[str, Any] = {"suite": suite, "engine": task.engine, "namespace": config.namespace, "seed": config.seed}
    card |= _card(own, results, suites[suite])
    if private:
        card["left_out"] = [{"client_id": id_, **dict.fromkeys(text.RATES), "reason": _PRIVATE} for id_ in private]
    if others:
        card["against"] = {"source": against} | _card(sides[1], others[0], suites[suite])
        card["change"] = paired_differences(results, others[0], (len(own), len(sides[1])))
    print(json.dumps(card, indent=2) if as_json else text.evaluation_report(card))


def warmstart(
    file: ConfigFile = None,
    out: Annotated[Path, typer.Option(help="The model file to write.")] = Path("theta_0.safetensors"),
    overrides: Overrides = None,
    imitation_passes: Annotated[int | None, typer.Option(min=1, help="Passes that imitate the IDM driver.")] = None,
    ppo_passes: Annotated[int | None, typer.Option(min=0, help="Passes of PPO.")] = None,
    critic_passes: Annotated[
        int | None, typer.Option(min=0, help="Passes that fit the critics, before and after PPO.")
    ] = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="Episodes of each Train scenario in a pass.")] = None,
    workers: Workers = None,
) -> None:
    """Build a starting model, by default in the twin. The defaults rebuild the shipped theta_0."""
    from fleetgate.cli.display import Tally
    from fleetgate.federation.config_file import load_config
    from fleetgate.federation.pool import WorkerPool
    from fleetgate.federation.warmstart import Recipe, WarmStart
    from fleetgate.files import check_writable, write_atomic
    from fleetgate.sim.episode import count

    config = load_config(file, overrides=overrides or [], base={"engine": "twin"})
    if config.task != "driving":
        raise InputError(f"warmstart builds a driver; the task {config.task!r} starts from random parameters")
    if out.exists():
        raise InputError(f"{out} already exists; choose another --out")
    check_writable(out)
    asked = zip(Recipe._fields, (imitation_passes, ppo_passes, critic_passes, episodes), strict=True)
    recipe = Recipe(**{name: value for name, value in asked if value is not None})
    tally = Tally(sys.stdout, "pass", recipe.passes)

    def on_pass(stage: str, results: list["EpisodeResult"]) -> None:
        rates = count(results).rates()
        tally.say(f"Pass {tally.finished + 1} ({stage}): SR {rates['sr']:.2f}  C_ind {rates['c_ind']:.2f}")
        tally.add(sum(result.steps for result in results))

    with WorkerPool(worker_count(workers), config.operation) as pool, tally:
        model = WarmStart(config, recipe, pool, on_pass).build()
    write_atomic(out, model.blob)
    print(f"Wrote {out}, SHA-256 {model.sha256}\nUse it with: fleetgate run --set initial_model={out}")
