"""A site as a service: it joins whatever run its aggregator plays, and waits between runs."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from fleetgate.core.errors import InputError
from fleetgate.federation.client.keeper import Keeper
from fleetgate.federation.client.site import Site
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import NO_RUN, Aggregator, PeerAwayError

_REJOIN_SECONDS = 0.25
log = logging.getLogger(__name__)


class Joinable(Aggregator, Protocol):
    run_id: str

    def join(self, client_ids: Sequence[int]) -> RunConfig: ...


class Membership:
    def __init__(
        self,
        aggregator: Joinable,
        client_ids: Collection[int],
        new_site: Callable[[RunConfig, list[int]], Site],
        keeper: Keeper | None = None,
    ) -> None:
        self._aggregator, self._client_ids, self._new_site = aggregator, client_ids, new_site
        self._keeper = keeper
        self._site: Site | None = None
        self._joined: tuple[object, ...] = ()
        self._left = threading.Event()
        self.connected = False

    def serve(self) -> None:
        """Until `leave`, or until the aggregator refuses this site."""
        said: set[str] = set()
        while not self._left.is_set():
            try:
                site = self._join()
                said.clear()
                self._take_part(site)
            except PeerAwayError as error:
                if (complaint := str(error)) not in said:
                    said.add(complaint)
                    log.log(logging.INFO if NO_RUN in complaint else logging.WARNING, "waiting: %s", error)
            self._left.wait(_REJOIN_SECONDS)

    def leave(self) -> None:
        self._left.set()
        if self._site:
            self._site.leave()

    def _join(self) -> Site:
        # Which of our ids a run has is known only from its config.
        config, run_id = self._aggregator.join([]), self._aggregator.run_id
        ids = sorted(id_ for id_ in self._client_ids if id_ < config.client_count)
        # An update in hand was trained under the old config, and must not be sent under weaker privacy.
        if self._site and (run_id, config.privacy, config.rounds) != self._joined:
            self._site.leave()
            self._site = None
        self._aggregator.join(ids)
        if self._aggregator.run_id != run_id:
            raise PeerAwayError("the aggregator went on to another run")
        self._site, self._joined = self._site or self._new_site(config, ids), (run_id, config.privacy, config.rounds)
        self._site.config, self._site.pool.limits = config, config.operation
        log.info("joined" if ids else "this run has none of our client ids", extra={"run_id": run_id, "clients": ids})
        if self._keeper:
            self._keeper.joined(run_id, ids)
        return self._site

    def _take_part(self, site: Site) -> None:
        self.connected = True
        try:
            site.serve()
            log.info("the run has ended", extra={"run_id": self._aggregator.run_id})
        except InputError as error:
            log.warning("%s", error)  # it plays another run by now, most likely
        finally:
            self.connected = False
            if self._keeper:
                self._keeper.ask_now()
