from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from fleetgate.core.errors import InputError
from fleetgate.rpc import service
from fleetgate.rpc.service import setting


def client(
    aggregator: Annotated[str, setting("aggregator", "The aggregator, and any standby.", "HOST:PORT[,...]")],
    state: Annotated[Path, setting("state", "The folder that keeps each client's multiplier and releases.", "DIR")],
    ids: Annotated[str | None, setting("ids", "Client ids, such as 0-3,7.", show_default="the certificate's")] = None,
    scenario: Annotated[Path | None, setting("scenario", "The site's own six knobs, as TOML.", "FILE")] = None,
    workers: service.Workers = 1,
    no_telemetry: Annotated[bool, setting("no-telemetry", "Send only parameters and the four scalars.")] = False,
    require_masking: Annotated[bool, setting("require-masking", "Refuse a run without secure aggregation.")] = False,
    max_epsilon: Annotated[
        float | None, setting("max-epsilon", "Refuse a run without a budget of privacy this small.", min=0)
    ] = None,
    accept_multiplier_reset: Annotated[
        bool, setting("accept-multiplier-reset", "Let a client that lost its multiplier start a new one.")
    ] = False,
    release_seconds: Annotated[
        float, setting("release-seconds", "How often to ask for the clients' releases.", min=0.1, max=86400)
    ] = 60,
    tls: service.Tls = None,
    allow_plaintext: service.AllowPlaintext = False,
    metrics: service.Metrics = None,
    probes: service.Probes = None,
    log_level: service.LogLevel = service.Level.INFO,
    supervised: service.Supervised = False,
) -> None:
    """Train, score and upload for a site's client ids, in each run that the aggregator plays."""
    service.begin(log_level, supervised)
    # After the signal handlers are in place, since these take a while.
    from fleetgate.core.files import check_writable
    from fleetgate.core.pool import WorkerPool
    from fleetgate.federation.client.checks import Demands
    from fleetgate.federation.client.keeper import Keeper
    from fleetgate.federation.client.membership import Membership
    from fleetgate.federation.client.memory import ClientMemory
    from fleetgate.federation.client.shelf import Shelf
    from fleetgate.federation.client.shelf_report import ages
    from fleetgate.federation.client.site import Site
    from fleetgate.federation.config_file import load_scenario
    from fleetgate.rpc.aggregator import RemoteAggregator
    from fleetgate.rpc.channels import peers
    from fleetgate.rpc.counters import SITE_UPLOADS
    from fleetgate.rpc.endpoints import serving_metrics, serving_probes
    from fleetgate.rpc.identity import format_ids, parse_ids
    from fleetgate.rpc.metrics import Computed, gauge
    from fleetgate.rpc.security import Security
    from fleetgate.rpc.signing import signer

    security = Security(tls, "client", allow_plaintext)
    credentials = security.credentials()
    granted = credentials.identity.client_ids if credentials else None
    client_ids = parse_ids(ids) if ids else granted
    if not client_ids:
        raise InputError("say which clients this site hosts, with --ids or with a certificate")
    if granted and client_ids - granted:
        raise InputError(f"the certificate in {tls} is for client {format_ids(granted)}, not {format_ids(client_ids)}")
    if require_masking and not tls:
        raise InputError("--require-masking needs --tls, or the server could pose as all the other clients")
    own = load_scenario(scenario) if scenario else None
    check_writable(state / "probe")
    remote = RemoteAggregator(peers(aggregator, security))
    memory = ClientMemory(state, accept_reset=accept_multiplier_reset)
    shelf = Shelf(state)
    keeper = None if supervised else Keeper(remote, shelf, client_ids)  # there, the run's own folder has its releases
    with WorkerPool(workers) as pool, keeper.following(release_seconds) if keeper else nullcontext():
        new_site = partial(
            Site,
            aggregator=remote,
            pool=pool,
            memory=memory,
            telemetry=not no_telemetry,
            scenario=own,
            demands=Demands(require_masking, max_epsilon),
            signer=signer(security),
            own_seeds=not supervised,
        )
        site = Membership(remote, client_ids, new_site, keeper)
        connected = Computed(lambda: [gauge("site_connected", "Whether it is in a run", {(): site.connected})])
        age = Computed(lambda: [gauge("site_release_age_seconds", "Of a kept release", ages(shelf), "client", "since")])
        with serving_metrics(metrics, "client", security, [SITE_UPLOADS, connected, age]), serving_probes(probes):
            service.until_stopped(site.serve, site.leave)


def main() -> None:
    service.run_service("client", client)


if __name__ == "__main__":
    main()
