"""Taking a stored run as far as it goes on this machine, and telling the user how it went."""

import json
import shlex
import sys
from dataclasses import dataclass

import typer

from fleetgate.audit.report import stored_verdict
from fleetgate.cli import text
from fleetgate.cli.display import Display
from fleetgate.cli.runs import CLIENT_STATE, local_folder
from fleetgate.cli.supervisor import Supervisor
from fleetgate.errors import FleetgateError, RunFailedError
from fleetgate.federation.audit_process import auditing
from fleetgate.federation.client_memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.definition import check_resumable, note_environment
from fleetgate.federation.inprocess import run_in_process
from fleetgate.federation.progress import work_from
from fleetgate.federation.summary import summarise_run
from fleetgate.processes import available_cores
from fleetgate.store.catalog import name_for_a_child
from fleetgate.store.interface import RunStore


def _warn(trouble: str) -> None:
    print(f"warning: {trouble}. The run is not affected.", file=sys.stderr)


@dataclass(frozen=True)
class Session:
    store: RunStore
    overrides: list[str]
    over_grpc: bool
    workers: int
    sites: int
    accept_reset: bool
    as_json: bool

    def play(self) -> None:
        config = stored_config(self.store.header, self.overrides)
        display = Display(self.store, sys.stderr if self.as_json else sys.stdout)
        if not self.store.status().final:
            self.store.wait_until_free()
            check_resumable(self.store.header, config)
            try:
                self._introduce(config, display)
                with auditing(self.store, config, _warn, wait=True), display:
                    self._train(config)
            except KeyboardInterrupt:
                print(f"\nStopped. {self._how_to_resume()}", file=sys.stderr)
                raise typer.Exit(130) from None
            except FleetgateError as error:
                error.add_note(self._how_to_resume())
                raise
        summary = summarise_run(self.store) | {"audit": stored_verdict(self.store)}
        print(json.dumps(summary, indent=2) if self.as_json else "\n" + text.outcome(summary))

    def _train(self, config: RunConfig) -> None:
        folder = local_folder(self.store)
        state = folder / CLIENT_STATE
        if self.over_grpc:
            with Supervisor(name_for_a_child(self.store), folder) as supervisor:
                supervisor.run(config.client_count, self.workers, self.sites, state, self.overrides, self.accept_reset)
            if not self.store.status().final:
                raise RunFailedError("the aggregator process was told to stop")
        else:
            run_in_process(self.store, config, ClientMemory(state, accept_reset=self.accept_reset), self.workers)

    def _introduce(self, config: RunConfig, display: Display) -> None:
        task, arm, done = config.build_task(), config.find_arm(), self.store.rounds_done()
        seconds = work_from(done, config) / (1 if arm.pooled else min(self.workers, available_cores()))
        engines = text.engines(task.engine, config.build_task(config.acceptance_engine).engine)
        display.say(f"Run {self.store.header.run_id}, in {self.store.place}")
        display.say(
            f"Arm {config.arm} ({arm.alias}): {text.counted(config.client_count, 'client')}, "
            f"{text.counted(config.rounds - done, 'round')} to go, {engines}, "
            f"{text.counted(self.workers, 'worker')}, {'over gRPC' if self.over_grpc else 'in-process'}"
        )
        display.say(
            f"Estimate: {text.duration(seconds)} on typical cores. A machine's first run also compiles and builds "
            "maps, for a few minutes.\nCtrl-C stops it, and finished rounds are kept."
        )
        if warning := note_environment(self.store):
            display.say(f"Warning: {warning}")

    def _how_to_resume(self) -> str:
        return f"Finished rounds are kept. Continue with: fleetgate resume {shlex.quote(self.store.name)}"
