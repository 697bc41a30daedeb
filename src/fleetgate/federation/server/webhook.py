"""Telling a webhook of a release, a rollback, falling safety, a suspect or a failed run. No result depends on it.

Its address is often a secret, so it comes from the environment, and never from a config, which sites are sent.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from threading import get_ident
from typing import Any, Literal
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError

from fleetgate.core.errors import InputError, reason_for
from fleetgate.federation.release_text import falling_safety, verdict_words
from fleetgate.report.trust import suspect_words
from fleetgate.store.interface import LeaseLostError, RunStore
from fleetgate.store.lifecycle import HaltedError
from fleetgate.store.records import RoundRecord
from fleetgate.store.releases import releases
from fleetgate.store.settings import read_secret

VARIABLE = "FLEETGATE_WEBHOOK_URL"
Event = Literal["release", "rollback", "safety-falling", "suspect", "run-failed"]
_SECONDS = 3.0
_RETRY = urllib3.Retry(
    2,
    redirect=False,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.5,
    respect_retry_after_header=False,
)
log = logging.getLogger(__name__)


@contextmanager
def _unlogged() -> Iterator[None]:
    """urllib3's own warnings quote the address. Other threads' are kept."""
    loggers, caller = list(map(logging.getLogger, ("urllib3.connectionpool", "urllib3.connection"))), get_ident()

    def of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != caller

    with ExitStack() as stack:
        for logger in loggers:
            logger.addFilter(of_another_thread)
            stack.callback(logger.removeFilter, of_another_thread)
        yield


class Webhook:
    def __init__(self) -> None:
        self._url = read_secret(os.environ, VARIABLE)
        try:
            address = urllib3.util.parse_url(self._url or "")
        except HTTPError:
            address = urllib3.util.Url()
        if self._url and not (address.scheme in ("http", "https") and address.host):
            raise InputError(f"{VARIABLE} must be an http:// or https:// address")
        self._headers = urllib3.make_headers(basic_auth=address.auth and unquote(address.auth))

    def tell(self, event: Event, run_id: str, words: str, **details: Any) -> None:
        if not self._url:
            return
        at = datetime.now(UTC).isoformat(timespec="seconds")
        body = {"event": event, "run_id": run_id, "at": at, "text": f"{run_id}: {words}", **details}
        try:
            with _unlogged():
                reply = urllib3.request(
                    "POST", self._url, json=body, headers=self._headers, timeout=_SECONDS, retries=_RETRY
                )
        except HTTPError as error:
            # Its message would quote the address.
            log.warning("the webhook was not told of a %s: %s", event, type(getattr(error, "reason", error)).__name__)
        else:
            if reply.status >= 300:
                log.warning("the webhook answered a %s with status %d", event, reply.status)

    @contextmanager
    def telling_of(self, failures: type[Exception], run_id: str) -> Iterator[None]:
        try:
            yield
        except (HaltedError, LeaseLostError):  # it was stopped, or another aggregator goes on with it
            raise
        except failures as error:
            self.tell("run-failed", run_id, f"the run failed: {reason_for(error)}")
            raise

    def tell_of_round(self, store: RunStore, record: RoundRecord, generic_cost: bool) -> None:
        for client in record.summary.get("new_suspects", ()):
            words = suspect_words(client, record.state["suspicion"]["accusations"])
            self.tell("suspect", store.header.run_id, words, round=record.round, client=client)
        if not (self._url and (test := record.release)):
            return
        events: dict[Event, bool] = {
            "release": test["outcome"] == "RELEASE",
            "safety-falling": falling_safety(test),
            "rollback": test["outcome"] == "ROLLBACK",
        }
        current = releases(store)[-1]  # which a person may have chosen
        release = {"round": current.round, "model_sha256": current.model_sha256}
        for event in filter(events.__getitem__, events):
            words = f"round {record.round}: {verdict_words(test, generic_cost)}"
            self.tell(event, store.header.run_id, words, round=record.round, release=release)
