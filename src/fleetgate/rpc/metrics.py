"""The metrics that every service has."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cryptography import x509
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleetgate import __version__
from fleetgate.rpc.counters import TRANSFER_BYTES
from fleetgate.rpc.security import Security

Certificates = Callable[[], Mapping[str, x509.Certificate]]
Samples = Mapping[Any, float | None]  # by a tuple of label values


def gauge(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    """A value that is None is left out."""
    family = GaugeMetricFamily(f"fleetgate_{name}", meaning, labels=labels)
    for values, value in samples.items():
        if value is not None:
            family.add_metric(values, float(value))
    return family


def of_run(run_id: str, families: Iterable[Metric]) -> Iterator[Metric]:
    for family in families:
        for sample in family.samples:
            sample.labels["run_id"] = run_id
        yield family


def counter(name: str, meaning: str, counts: Mapping[Any, float], *labels: str) -> Metric:
    family = CounterMetricFamily(f"fleetgate_{name}", meaning, labels=labels)
    for values, count in counts.items():
        family.add_metric(values, count)
    return family


class Computed(Collector):
    """Metrics that are worked out at each scrape."""

    def __init__(self, compute: Callable[[], Iterable[Metric]]) -> None:
        self._compute = compute

    def collect(self) -> Iterable[Metric]:
        return self._compute()


def service_registry(
    service: str, security: Security, collectors: Iterable[Collector], others: Certificates = dict
) -> CollectorRegistry:
    def about() -> Iterator[Metric]:
        yield gauge("build_info", "The release", {(__version__, service): 1}, "version", "service")
        certificates = dict(others())
        if own := security.credentials():
            soonest = min(own.authorities, key=lambda authority: authority.not_valid_after_utc)
            certificates |= {str(own.identity): own.chain[0], "authority": soonest}
        ends = {(subject,): found.not_valid_after_utc.timestamp() for subject, found in certificates.items()}
        yield gauge("certificate_expiry_timestamp_seconds", "When a certificate expires", ends, "subject")

    disable_created_metrics()
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    for collector in (Computed(about), TRANSFER_BYTES, *collectors):
        registry.register(collector)
    return registry
