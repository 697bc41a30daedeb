"""What `doctor` checks. Each check tries the thing itself."""

import os
import platform
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Literal

from cryptography import x509

from fleetgate import __version__
from fleetgate.core import cache
from fleetgate.core.errors import FleetgateError
from fleetgate.core.files import check_writable
from fleetgate.core.pool import WorkerPool
from fleetgate.core.processes import available_cores, available_memory
from fleetgate.federation import jobs
from fleetgate.federation.config_file import load_config
from fleetgate.rpc.channels import check_health, peers
from fleetgate.rpc.identity import issued_by, read_credentials, why_invalid
from fleetgate.rpc.security import Security
from fleetgate.rpc.trust import trusted_identity
from fleetgate.store.connections import Connection, RedisConnection, S3Connection
from fleetgate.store.settings import StoreSettings, store_settings

Finding = tuple[Literal["ok", "warning", "failed", "skipped"], str]
_RENEW_WITHIN = timedelta(days=30)


def all_checks(
    runs: Path, aggregator: str | None, tls: Path | None, allow_plaintext: bool
) -> Iterator[tuple[str, str, str]]:
    """Each check's name, verdict and detail. `runs` is the folder that is used if no store is configured."""
    checks: dict[str, Callable[[], Finding]] = {
        "python": _python,
        "cache": _cache,
        "metadrive": partial(_drive, "metadrive"),
        "twin": partial(_drive, "twin"),
        "store": partial(_store, runs, allow_plaintext),
        "certificate": partial(_certificate, tls),
        "aggregator": partial(_aggregator, aggregator, tls, allow_plaintext),
        "gpu": _gpu,
    }
    for name, check in checks.items():
        try:
            yield name, *check()
        except FleetgateError as error:
            yield name, "failed", str(error)


def _python() -> Finding:
    found = f"Python {platform.python_version()}, Fleetgate {__version__}, {available_cores()} cores"
    if platform.python_version_tuple()[:2] != ("3", "11"):
        return "failed", f"{found}; MetaDrive needs Python 3.11"
    return "ok", f"{found}, {available_memory() / 2**30:.1f} GiB"


def _cache() -> Finding:
    try:
        check_writable(cache.folder() / "probe")
    except FleetgateError:
        return "warning", f"{cache.folder()} cannot be written, so starts are slow; set {cache.VARIABLE}"
    return "ok", str(cache.folder())


def _drive(engine: str) -> Finding:
    config = load_config(None, "smoke", ["driving.horizon=20", "driving.maps_per_stratum=1"])
    task = config.build_task()
    episodes = task.suites()["train"].episodes(config.streams, 0, 1)[:1]
    with WorkerPool(1) as pool:
        (result,) = pool.submit(jobs.evaluate, config, task.initial_model(config.hidden), episodes, engine).result()
    return "ok", f"drove {result.steps} steps"


def _store(runs: Path, allow_plaintext: bool) -> Finding:
    settings = store_settings(os.environ, allow_plaintext)
    if settings is None:
        try:
            check_writable(runs / "probe" if runs.is_dir() else runs)
        except FleetgateError:
            return "warning", f"none is configured, and {runs}/ cannot be written"
        return "ok", f"none is configured, so runs go in {runs}/"
    problems, remarks = [], []
    for try_out in (_redis, _s3):
        try:
            connection = try_out(settings)
            certificate = connection.certificate()
            remarks.append((_dates(certificate) if certificate else ("ok", "plaintext"), connection))
        except FleetgateError as error:
            problems.append(str(error))
    if problems:
        return "failed", "; ".join(problems)
    detail = "; ".join(f"{connection} ({remark})" for (_, remark), connection in remarks)
    return "ok" if all(verdict == "ok" for (verdict, _), _ in remarks) else "warning", detail


def _redis(settings: StoreSettings) -> Connection:
    redis = RedisConnection(settings)
    if risks := redis.risks():
        raise FleetgateError("; ".join(risks))
    redis.ping(write=True)
    redis.command("EVAL", "return 1", 0, once=True)  # leases are scripts, which some accounts may not run
    return redis


def _s3(settings: StoreSettings) -> Connection:
    s3, name = S3Connection(settings), f".probe/{uuid.uuid4().hex}"
    s3.ping()
    s3.put(name, name.encode())
    found = s3.get(name)
    s3.delete(name)
    if found != name.encode():
        raise FleetgateError(f"{s3} did not give back what was written to it")
    return s3


def _dates(certificate: x509.Certificate) -> Finding:
    if why := why_invalid(certificate):
        return "failed", why
    soon = certificate.not_valid_after_utc - datetime.now(UTC) < _RENEW_WITHIN
    until = f"valid until {certificate.not_valid_after_utc:%F}"
    return ("warning", f"{until}; renew it") if soon else ("ok", until)


def _certificate(folder: Path | None) -> Finding:
    if folder is None:
        return "skipped", "no --tls folder is given"
    held = read_credentials(folder)
    issuer = next((ca for ca in held.all_authorities if issued_by(held.chain[-1], ca)), None)
    if issuer is None:
        return "failed", f"the certificate in {folder} was not issued by the ca.crt beside it"
    verdict, remark = _dates(min(*held.chain, issuer, key=lambda certificate: certificate.not_valid_after_utc))
    if verdict != "failed":
        trusted_identity(held.chain, held)
    return verdict, f"{held.identity}, {remark}"


def _aggregator(addresses: str | None, tls: Path | None, allow_plaintext: bool) -> Finding:
    if not addresses:
        return "skipped", "no --aggregator is given"
    for peer in peers(addresses, Security(tls, allow_plaintext=allow_plaintext)):
        check_health(peer)
    return "ok", f"{addresses} is serving" + (", over mutual TLS" if tls else "")


def _gpu() -> Finding:
    import torch

    if not torch.cuda.is_available():
        why = "finds no GPU" if torch.version.cuda else "is a CPU build"
        return "skipped", f'PyTorch {torch.__version__} {why}; only device = "cuda" needs one'
    try:
        torch.ones(8, device="cuda").sum().item()
    except RuntimeError as error:
        return "failed", f"{error!s:.300}"
    return "ok", torch.cuda.get_device_name()
