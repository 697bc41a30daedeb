"""Playing a list of runs to their ends. A finished run is never played again."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

from fleetgate.audit.auditor import audit
from fleetgate.audit.report import store_report, stored_report
from fleetgate.core.errors import FleetgateError, RunFailedError, reason_for
from fleetgate.federation import jobs
from fleetgate.federation.config import RunConfig
from fleetgate.federation.progress import work_from
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.lifecycle import HaltedError
from fleetgate.study import journal
from fleetgate.study.execution.attempts import AttemptRecorder, read_attempts
from fleetgate.study.execution.executor import Executor, NodeLostError
from fleetgate.study.execution.progress import Progress
from fleetgate.study.folder import Workspace, find_store, model_hashes
from fleetgate.study.journal import logged_models
from fleetgate.study.plan.configs import define

_TRIES_WITHOUT_A_ROUND = 3
_LOOK_SECONDS = 1.0


class Run(NamedTuple):
    name: str  # of its folder
    config: RunConfig


class Training:
    def __init__(self, study: Workspace, executor: Executor, progress: Progress, until: int | None = None) -> None:
        self._study, self._executor, self._progress, self._until = study, executor, progress, until
        self._logged = logged_models(journal.entries(study))
        self._playing: dict[str, tuple[EmbeddedStore, AttemptRecorder]] = {}
        self._rounds: dict[str, int] = {}

    def play_all(self, what: str, runs: Sequence[Run]) -> list[EmbeddedStore]:
        """One run's failure does not hold up the others, and is raised when they are done."""
        distinct = dict(runs)
        self._rounds = dict.fromkeys(distinct, 0)
        for name, config in distinct.items():
            if store := find_store(self._study, name):
                self._rounds[name] = config.rounds if store.status().final else store.rounds_done()
        # Before any run, since one that takes no gradients on the device would not notice that it is missing.
        on_gpu = [c for name, c in distinct.items() if c.device != "cpu" and self._rounds[name] < c.rounds]
        if on_gpu:
            self._executor.submit(jobs.check_device, on_gpu[0]).result()
        with ThreadPoolExecutor(self._executor.runs_at_once) as threads:
            futures = {threads.submit(self._finish, Run(name, config)): name for name, config in distinct.items()}
            try:
                self._follow(what, distinct, futures)
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self._executor.halt()
                raise
        failures = [(name, error) for future, name in futures.items() if (error := future.exception())]
        if failures:
            name, error = failures[0]
            if not isinstance(error, FleetgateError):
                raise error
            others = f" ({len(failures) - 1} more runs failed too)" if len(failures) > 1 else ""
            raise RunFailedError(f"the run {name} failed: {error}{others}")
        return [EmbeddedStore(self._study.run_folder(run.name)) for run in runs]

    def _follow(self, what: str, runs: dict[str, RunConfig], futures: Collection[Future[None]]) -> None:
        """Report progress until every run has ended."""
        per_round = {name: work_from(0, config) / config.rounds for name, config in runs.items()}
        total = sum(per_round[name] * self._last_round(config) for name, config in runs.items())
        left = len(runs)
        while left:
            share = sum(per_round[name] * rounds for name, rounds in self._rounds.items()) / total
            self._progress.update(what, f"{len(runs) - left} of {len(runs)} runs done", min(share, 1.0))
            left = len(wait(futures, _LOOK_SECONDS).not_done)
            for name, (store, recorder) in list(self._playing.items()):
                with suppress(FleetgateError):  # the run itself reports what is wrong with the disk
                    self._rounds[name] = max(self._rounds[name], store.rounds_done())
                    recorder.save_now_and_then()

    def _last_round(self, config: RunConfig) -> int:
        return min(self._until or config.rounds, config.rounds)

    def _finish(self, run: Run) -> None:
        folder, until, fruitless = self._study.run_folder(run.name), self._last_round(run.config), 0
        store = find_store(self._study, run.name) or EmbeddedStore.create(folder, *define(self._study, run.config))
        while not store.status().final and (until == run.config.rounds or store.rounds_done() < until):
            before = store.rounds_done()
            try:
                self._attempt(run, store, until)
            except NodeLostError:
                fruitless = fruitless + 1 if store.rounds_done() == before else 0
                if fruitless == _TRIES_WITHOUT_A_ROUND:
                    raise
        self._rounds[run.name] = until
        if store.status().final:
            self._audit_and_log(run, store)

    def _attempt(self, run: Run, store: EmbeddedStore, until: int) -> None:
        done, earlier = store.rounds_done(), read_attempts(self._study, run.name)
        if earlier and earlier[-1].ending not in ("paused", "stopped"):
            lost = {"open": "its process was killed", "finished": "its folder was missing"}
            why = lost.get(earlier[-1].ending, earlier[-1].reason)
            text = f"{run.name} goes on from round {done}, under the same id and seeds: {why}"
            journal.record(self._study, "rerun", text, run=run.name)
            self._progress.say(text)
        recorder = AttemptRecorder(self._study, run.name, self._executor.name, done)
        self._playing[run.name] = (store, recorder)
        try:
            self._executor.play(store, run.config, until, recorder.add)
        except HaltedError:
            recorder.close("stopped")
            raise
        except Exception as error:
            recorder.close("failed", reason_for(error))
            raise
        else:
            recorder.close("finished" if store.status().final else "paused")
        finally:
            del self._playing[run.name]

    def _audit_and_log(self, run: Run, store: EmbeddedStore) -> None:
        report = stored_report(store)
        if not (report and report["current"]):
            report = audit(store)
            store_report(store, report)
        models, state = model_hashes(store), store.status().state
        if run.name not in self._logged:
            text = f"{run.name} {state}, model {models[0][:12]}, audit {report['verdict']}"
            journal.record(self._study, "run", text, run=run.name, state=state, models=models)
            self._progress.say(text)
        elif models != self._logged[run.name]:
            raise journal.refusal(self._study, f"{run.name} has another final model than the log recorded for it")
