"""`sweep`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli.evaluating import SuiteName
from fleetgate.cli.options import ConfigFile, Json, Overrides, Preset, Ray, Workers, complete_keys
from fleetgate.core import terminal
from fleetgate.report.terminal import print_result
from fleetgate.workflow import MAX_EPISODES


def sweep(
    file: ConfigFile = None,
    preset: Preset = None,
    overrides: Overrides = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,C",
            help="A key and its values. Repeat it for every combination.",
            autocompletion=complete_keys,
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each combination.")] = 3,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs, the table and the figure.")] = Path("sweep"),
    suite: SuiteName = "train",
    engine: Annotated[
        str | None, typer.Option(help="Where the models are measured.", show_default="where they train")
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_EPISODES, help="Episodes of each scenario.", show_default="100; 10 in MetaDrive"),
    ] = None,
    workers: Workers = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Train each value of some keys with several seeds, and compare them. The same command goes on where it stopped."""
    from fleetgate.federation.config_file import code_folders
    from fleetgate.report.folder import ReportFolder
    from fleetgate.report.html import FIGURES, TABLES
    from fleetgate.sweep.grid import build_grid
    from fleetgate.sweep.playing import SharedTest, SweepFolder, play
    from fleetgate.sweep.report import means, sweep_report
    from fleetgate.workflow.batch import running

    grid, folders = build_grid(file, preset, overrides or [], vary or [], seeds), code_folders(file)
    test, page = SharedTest.of(grid, suite, engine, episodes), ReportFolder(out)
    folder, how = SweepFolder.open_or_create(out), "Finished work is kept; run the same command to go on"
    stream = sys.stderr if as_json else sys.stdout
    with folder.exclusive_use():
        with running(folder, folders, grid.base.operation, workers, ray, stream, how) as runner:
            result = play(runner, grid, test, folders)
        result["means"] = means(result)
        written = page.write(report := sweep_report(result), result)
    if not as_json:
        terminal.out("")
    print_result(result, as_json, lambda _: report)
    if not as_json:
        terminal.out(f"\nWrote {written}, {out / TABLES / 'runs.csv'} and {out / FIGURES / 'sweep.svg'}")
