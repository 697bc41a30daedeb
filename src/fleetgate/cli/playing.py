"""Playing a stored run from the command line, and printing how it went."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgate.audit.text import verdict_line
from fleetgate.cli.options import Transport
from fleetgate.core import terminal
from fleetgate.core.processes import worker_count
from fleetgate.federation import text
from fleetgate.report.blocks import Block
from fleetgate.report.terminal import print_result
from fleetgate.report.wording import Data

if TYPE_CHECKING:
    from fleetgate.store.interface import RunStore


class Playing:
    def __init__(
        self, store: "RunStore", overrides: Sequence[str], transport: Transport, workers: int | None, as_json: bool
    ) -> None:
        from fleetgate.workflow.session import Session

        stream = sys.stderr if as_json else sys.stdout
        self._session = Session(store, overrides, transport == Transport.GRPC, worker_count(workers), stream)
        self._as_json = as_json

    def federation(self, sites: int, tensorboard: Path | None, accept_reset: bool = False) -> None:
        summary = self._session.play_federation(sites, tensorboard, accept_reset)
        self._print(summary, lambda shown: text.outcome(shown, verdict_line(shown)))

    def peer_run(self) -> None:
        from fleetgate.peer.text import outcome

        self._print(self._session.play_peer_run(), outcome)

    def _print(self, summary: Data, describe: Callable[[Data], list[Block]]) -> None:
        if not self._as_json:
            terminal.out("")
        print_result(summary, self._as_json, describe)
