"""The `study` commands."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from fleetgate.cli.options import Json, Ray, Workers
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.report.terminal import print_result, to_text
from fleetgate.report.wording import counted

if TYPE_CHECKING:
    from fleetgate.stats.plan import AnalysisPlan
    from fleetgate.study.execution.runner import StudyRunner

study = typer.Typer(no_args_is_help=True, help="From a plan to a report: pilots, a lock, sealed tests, statistics.")

Folder = Annotated[Path, typer.Argument(metavar="[STUDY]", help="The study's folder.")]
Preview = Annotated[bool, typer.Option("--preview", help="Show it, and record nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even on a terminal.")]
_NEXT = {
    "amend": "the plan has changed; undo that, or record it",
    "run": "go on",
    "lock": "fix the design and the analysis",
    "unseal": "every final model is frozen; open the test suites, once",
    "report": "write the report",
}


@contextmanager
def _runner(
    folder: Path, workers: int | None, ray: str | None, stream: TextIO, *, changing: bool = True
) -> Iterator["StudyRunner"]:
    """The study with its workers and its display, for the length of one command."""
    from fleetgate.core import approval
    from fleetgate.core.operation import OperationSettings
    from fleetgate.core.settings import validated
    from fleetgate.study.folder import Study
    from fleetgate.study.plan.plan_file import stated_plan
    from fleetgate.workflow.batch import running

    study = Study(folder)
    with study.exclusive_use() if changing else nullcontext():
        if changing:
            approval.approve(approval.ANY_NAME, [folder])  # playing a plan approves the code that it names
        limits = validated(OperationSettings, stated_plan(study).run.get("operation", {}), "[run.operation]")
        how_to_go_on = f"Finished work is kept; see {_command('status', folder)}"
        with running(study, [folder], limits, workers, ray, stream, how_to_go_on) as runner:
            yield runner


def _command(name: str, folder: Path) -> str:
    line = f"fleetgate study {name} {shlex.quote(str(folder))}"
    return f"{line} --reason ..." if name == "amend" else line


def _confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty() and sys.stdout.isatty():
        typer.confirm(question, abort=True)


def _name_next_step(folder: Path) -> None:
    from fleetgate.study.folder import Study
    from fleetgate.study.steps.status import next_step

    step = next_step(Study(folder))
    terminal.out(f"\nNext: {_NEXT[step]}\n  {_command(step, folder)}")


@study.command()
def init(
    folder: Folder = Path(),
    plan: Annotated[
        str, typer.Option(help="small (every stage, in minutes), protocol (the method in full), or a TOML file.")
    ] = "small",
) -> None:
    """Start a study: a folder with a plan.toml, which is yours to edit."""
    from fleetgate.study.folder import PLAN
    from fleetgate.study.plan.plan_file import init_study

    init_study(folder, plan)
    terminal.out(f"Wrote {folder / PLAN}. Edit it now: after the next step a change needs an amendment.")
    terminal.out(f"What it will take here: {_command('status', folder)}")
    _name_next_step(folder)


@study.command()
def status(
    folder: Folder = Path(),
    workers: Workers = None,
    ray: Ray = None,
    measure: Annotated[bool, typer.Option("--measure", help="Measure the machine's speed again.")] = False,
    as_json: Json = False,
) -> None:
    """Say what is done, what is next, and the time and disk that each stage will take."""
    from fleetgate.study.steps.status import study_status
    from fleetgate.study.steps.text import status_blocks

    with _runner(folder, workers, ray, sys.stderr, changing=False) as runner:
        found = study_status(runner, measure_again=measure)
    print_result(found, as_json, status_blocks)
    if not as_json:
        _name_next_step(folder)


@study.command()
def run(folder: Folder = Path(), workers: Workers = None, ray: Ray = None) -> None:
    """Go as far as the study may without an explicit command. Ctrl-C is safe, and nothing is repeated."""
    from fleetgate.study.steps.run import advance

    with _runner(folder, workers, ray, sys.stdout) as runner:
        advance(runner)
    _name_next_step(folder)


@study.command()
def lock(
    folder: Folder = Path(), preview: Preview = False, yes: Yes = False, workers: Workers = None, ray: Ray = None
) -> None:
    """Fix the design and the analysis, and write the bundle to deposit. First shows what the pilots found."""
    from fleetgate.study.steps.lock import propose_lock, write_lock
    from fleetgate.study.steps.text import lock_blocks

    with _runner(folder, workers, ray, sys.stdout) as runner:
        proposal = propose_lock(runner)
        runner.progress.close()
        terminal.out(to_text(lock_blocks(proposal)))
        if not preview:
            _confirm("\nLock the study?", yes)
            digest = write_lock(runner.study, proposal)
            terminal.out(f"\nLocked. Deposit the folder {folder / 'lock'}, or the SHA-256 of its lock.json:")
            terminal.out(f"  {digest}")
    _name_next_step(folder)


@study.command()
def amend(
    reason: Annotated[str, typer.Option(help="Why. It goes into the deviation log and the report.")],
    folder: Folder = Path(),
    keep_runs: Annotated[
        bool, typer.Option("--keep-runs", help="Mark the affected contrasts descriptive, instead of running again.")
    ] = False,
    preview: Preview = False,
    yes: Yes = False,
    ray: Ray = None,
) -> None:
    """Record a change to the plan, the code or the machine. First shows what it does to runs and claims."""
    from fleetgate.study.journal import DEVIATIONS
    from fleetgate.study.steps.amend import propose_amendment, write_amendment
    from fleetgate.study.steps.text import amendment_blocks

    with _runner(folder, None, ray, sys.stdout) as runner:
        chosen, other = (
            propose_amendment(runner.study, reason, runner.executor.conditions(), keep_runs=keep)
            for keep in (keep_runs, not keep_runs)
        )
        terminal.out(to_text(amendment_blocks(chosen.amendment, other.amendment, keep_runs)))
        if preview:
            return
        _confirm("\nRecord this amendment?", yes)
        write_amendment(runner.study, chosen)
    terminal.out(f"\nRecorded in {folder / DEVIATIONS}.")
    _name_next_step(folder)


@study.command()
def unseal(folder: Folder = Path(), yes: Yes = False, workers: Workers = None, ray: Ray = None) -> None:
    """Test every final model on the sealed suites, in one batch. A study is unsealed once."""
    from fleetgate.study.steps.run import ready_to_unseal, run_unsealing

    with _runner(folder, workers, ray, sys.stdout) as runner:
        design = ready_to_unseal(runner)
        terminal.out(f"All {len(design.slots)} final models are frozen. An arm added from now on gets no test results.")
        _confirm("Unseal the study?", yes)
        run_unsealing(runner, design)
    terminal.out("The sealed tests have run.")
    _name_next_step(folder)


def claims_for_a_table(folder: Path | None, plan: Path | None) -> "AnalysisPlan":
    """A study's claims, as locked if it is; or those of a TOML file; or the method's."""
    from fleetgate.stats.plan import AnalysisPlan
    from fleetgate.study.folder import Study
    from fleetgate.study.plan.design import current_design
    from fleetgate.study.plan.plan_file import stated_plan
    from fleetgate.tables.analysis import read_analysis_plan

    if folder:
        study = Study(folder, read_only=True)
        return (current_design(study) or stated_plan(study)).analysis
    return read_analysis_plan(plan) if plan else AnalysisPlan()


def analyze_table(table: Path, plan: "AnalysisPlan", as_json: bool, folder: Path | None = None) -> None:
    """What the study in `folder` has made descriptive stays so."""
    from fleetgate.stats.conditions import Context
    from fleetgate.stats.text import analysis_blocks
    from fleetgate.study.folder import Study
    from fleetgate.study.plan.claims import locked_context
    from fleetgate.study.plan.design import current_design
    from fleetgate.tables import analysis

    def note(words: str) -> None:
        terminal.err(f"note: {words}")

    design = current_design(Study(folder, read_only=True)) if folder else None
    result, closing_notes = analysis.analyze_table(table, plan, locked_context(design) if design else Context(), note)
    print_result(result, as_json, analysis_blocks)
    for words in closing_notes:
        note(words)


@study.command()
def analyze(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[STUDY]", help="The study's folder. With --table, only its claims count.")
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(help="Your own per-seed table, as CSV, .xlsx or Parquet: arm, seed, suite, sr, cr, or, v_prox."),
    ] = None,
    plan: Annotated[Path | None, typer.Option(help="With --table: a TOML file with an analysis table.")] = None,
    as_json: Json = False,
) -> None:
    """Test the claims, on an unsealed study or on a table of your own."""
    if plan and (folder or not table):
        raise InputError("--plan goes with --table, in place of a study")
    if table:
        analyze_table(table, claims_for_a_table(folder, plan), as_json, folder)
        return
    from fleetgate.stats.text import analysis_blocks
    from fleetgate.study.evidence import Evidence
    from fleetgate.study.folder import Study

    evidence = Evidence(Study(folder or Path()))
    if as_json:
        print_result(evidence.analysis | {"post_hoc": evidence.post_hoc}, as_json, analysis_blocks)
        return
    terminal.out(to_text(analysis_blocks(evidence.analysis)))
    if evidence.post_hoc:
        terminal.out("\nPOST HOC: added or changed after results were seen, so none of this confirms anything\n")
        terminal.out(to_text(analysis_blocks(evidence.post_hoc)))


@study.command()
def report(
    folder: Folder = Path(),
    out: Annotated[Path | None, typer.Option(help="The folder to write.", show_default="STUDY/report")] = None,
) -> None:
    """Write the report: one HTML page, with CSV and LaTeX tables and vector figures beside it."""
    from fleetgate.study.folder import Study
    from fleetgate.study.report.build import write_report

    terminal.out(f"Wrote {write_report(Study(folder), out or folder / 'report')}")
    terminal.out(f"\nNext: for an examiner, {_command('archive', folder)}")


@study.command()
def archive(
    folder: Folder = Path(),
    out: Annotated[Path | None, typer.Option(help="The ZIP file to write.", show_default="STUDY/archive.zip")] = None,
    all_models: Annotated[
        bool, typer.Option("--all-models", help="Also pack the runs' intermediate models, which no table needs.")
    ] = False,
) -> None:
    """Pack all that an examiner needs into one file: plans, log, lock, runs, episodes and report."""
    from fleetgate.study.archive.write import write_archive
    from fleetgate.study.folder import Study

    done = write_archive(Study(folder), out or folder / "archive.zip", thin=not all_models)
    terminal.out(f"Wrote {done.path}: {counted(done.files, 'file')}, {done.size / 1e6:,.1f} MB, with SHA-256")
    terminal.out(f"  {done.sha256}\n\nOn any machine:\n  {_command('verify', done.path)}")


@study.command()
def verify(
    path: Annotated[Path, typer.Argument(metavar="[PATH]", help="An archive, or a study's folder.")] = Path(),
    as_json: Json = False,
) -> None:
    """Check every hash, audit every run and rebuild every table, changing nothing. Exits 1 if anything differs."""
    from fleetgate.study.archive.verify import verify_study
    from fleetgate.study.steps.text import verification_blocks

    def on_check(name: str) -> None:
        if sys.stderr.isatty():
            terminal.err(f"checking: {name}")

    result = verify_study(path, on_check)
    print_result(result, as_json, verification_blocks)
    if not result["ok"]:
        raise typer.Exit(1)
