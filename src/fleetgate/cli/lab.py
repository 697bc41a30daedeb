"""`bench`, `twin` and `lab`: measurements of Fleetgate itself, and small experiments."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetgate.cli.evaluating import complete_models
from fleetgate.cli.options import REPORTS, Json, Overrides, Workers
from fleetgate.core import terminal
from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.core.processes import worker_count
from fleetgate.lab.text import bench_blocks, fidelity_blocks, open_loop_table
from fleetgate.report.blocks import Lines
from fleetgate.report.terminal import print_result

if TYPE_CHECKING:
    from fleetgate.report.blocks import Report
    from fleetgate.report.folder import ReportFolder


twin = typer.Typer(no_args_is_help=True, help="Hold the compiled twin to MetaDrive.")
_DEVELOPMENT = {"namespace": "development"}
lab = typer.Typer(no_args_is_help=True, help="Small experiments with known answers.")


def bench(
    episodes: Annotated[int, typer.Option(min=1, max=100, help="MetaDrive episodes of each Train scenario.")] = 2,
    as_json: Json = False,
) -> None:
    """Measure speed on one core, beside stock MetaDrive and Stable-Baselines3. Takes about five minutes."""
    from fleetgate.federation.config_file import with_overrides
    from fleetgate.lab.bench import Size
    from fleetgate.lab.bench import bench as measure

    config = with_overrides(_DEVELOPMENT | {"driving": {"maps_per_stratum": 8}}, [])
    size = Size(episodes=episodes, stock_iterations=2 * episodes)
    result = measure(config, size, lambda stage: terminal.err(f"Measuring {stage}"))
    print_result(result, as_json, bench_blocks)


@twin.command()
def check(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN_OR_MODEL]...",
            help="Models to try, such as `pretrained`, beside MetaDrive's expert and the method's starting model.",
            autocompletion=complete_models,
        ),
    ] = None,
    suite: Annotated[str, typer.Option(help="Whose scenarios. The seeds and maps are always held out.")] = "train",
    episodes: Annotated[int, typer.Option(min=2, max=10_000, help="MetaDrive episodes of each scenario.")] = 50,
    twin_episodes: Annotated[int, typer.Option(min=1, max=100_000, help="Twin episodes of each scenario.")] = 1250,
    overrides: Overrides = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Compare observations, dynamics and outcomes in the two engines. A policy takes about ten CPU-minutes."""
    from fleetgate.core.pool import WorkerPool
    from fleetgate.federation.config_file import with_overrides
    from fleetgate.federation.definition import check_model_fits, initial_model
    from fleetgate.lab import chassis_fit, fidelity
    from fleetgate.lab.expert import expert
    from fleetgate.sim.twin.chassis import shipped_chassis
    from fleetgate.workflow.display import Tally
    from fleetgate.workflow.model_sources import check_unsealed, single_model

    config = with_overrides(_DEVELOPMENT, overrides or [])
    models = {"expert": expert(), "initial": initial_model(config, config.build_task())}
    models |= {name: single_model(name) for name in sources or []}
    for name, model in models.items():
        check_model_fits(model, config.build_task(), name)
    scenarios = fidelity.held_out(config, suite)
    for name in sources or []:
        check_unsealed(name, suite, config.build_task().suites()[suite])
    report: dict[str, Any] = {"suite": suite}
    with WorkerPool(worker_count(workers), config.operation) as pool:
        comparison = fidelity.Check(config, pool, scenarios, episodes, twin_episodes)
        terminal.err("Comparing dynamics and observations")
        report["open_loop"] = chassis_fit.open_loop_errors(
            pool, shipped_chassis(), min(chassis_fit.MANOEUVRES, episodes)
        )
        report["equal_states"] = comparison.equal_states(models["initial"])
        with Tally(sys.stderr, "MetaDrive episode", len(models) * len(scenarios.scenarios) * episodes) as tally:
            policies = {
                name: comparison.outcomes(m, lambda result: tally.add(result.steps)) for name, m in models.items()
            }
    report |= {"policies": policies, "spearman": fidelity.rank_agreement(list(policies.values()))}
    print_result(report, as_json, fidelity_blocks)


@twin.command()
def fit(
    out: Annotated[Path, typer.Option(help="The file of vehicle figures to write.")] = Path("chassis.json"),
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Fit the twin's vehicle dynamics to MetaDrive's, as the shipped figures were."""
    from fleetgate.core.files import check_writable, write_atomic
    from fleetgate.core.pool import WorkerPool
    from fleetgate.lab import chassis_fit
    from fleetgate.sim.twin.chassis import SHIPPED, encode_chassis, shipped_chassis

    if out.exists():
        raise InputError(f"{out} already exists; choose another --out")
    check_writable(out)
    with WorkerPool(worker_count(workers)) as pool:
        terminal.err("Recording and fitting five kinds of vehicle")
        kinds = chassis_fit.fit_all(pool, chassis_fit.MANOEUVRES)
        errors = chassis_fit.open_loop_errors(pool, kinds, chassis_fit.MANOEUVRES)
    write_atomic(out, encode_chassis(kinds))
    same = kinds == shipped_chassis()
    use = "It equals the shipped figures." if same else f"The twin uses {SHIPPED}, which differs."
    blocks = (open_loop_table(errors), Lines([f"Wrote {out}.", use]))
    print_result({"open_loop": errors, "same_as_shipped": same}, as_json, lambda _: blocks)


@lab.command()
def drift(
    out: Annotated[Path, typer.Option(help="Gets the page, its tables and figure, and the JSON.")] = REPORTS / "drift",
    as_json: Json = False,
) -> None:
    """How local steps, unlike clients and FedProx move client drift, and whether accuracy follows. Takes seconds."""
    from fleetgate.lab import drift, drift_report
    from fleetgate.report.folder import ReportFolder

    folder, result = ReportFolder(out), drift.run_all()
    deliver(drift_report.report(result), result, folder, as_json)
    if failed := [check["name"] for check in result["checks"] if not check["ok"]]:
        raise FleetgateError(f"an exact check failed: {', '.join(failed)}")


def deliver(report: "Report", result: dict[str, Any], folder: "ReportFolder", as_json: bool) -> None:
    """Write an experiment's report to its folder, and print it."""
    page = folder.write(report, result)
    print_result(result, as_json, lambda _: report)
    terminal.err(f"\nThe page with the figures is {page}")
