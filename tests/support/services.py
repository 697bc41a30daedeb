"""A deployment as processes on loopback, under mutual TLS."""

import http.client
import json
import ssl
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from fleetgate.core.errors import FleetgateError
from fleetgate.core.files import write_atomic
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.channels import peers
from fleetgate.rpc.identity import METRICS_HOST, Identity, parse_ids
from fleetgate.rpc.operator import RemoteOperator
from fleetgate.rpc.security import Security
from fleetgate.store.catalog import open_catalog
from fleetgate.store.settings import store_settings
from support.processes import eventually
from support.servers import Server, ServerGroup, free_port


class Pki:
    def __init__(self, folder):
        self.folder, self.authority = folder, Authority.create(folder / "ca")

    def issue(self, role, ids="", **options):
        folder = self.folder / f"{role}{ids}"
        if not folder.exists():
            hosts = ["127.0.0.1"] if role in ("aggregator", "evaluator", "store") else []
            self.authority.issue(folder, Identity(role, parse_ids(ids) if ids else frozenset()), hosts, **options)
        return folder

    def security(self, role, ids="", **options):
        return Security(self.issue(role, ids, **options))

    def context(self, role):
        folder = self.issue(role)
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        return context


class Service(Server):
    def __init__(self, name, folder, pki, tls, settings, port=None, label=None):
        self.pki, self.metrics_port, self.probes_port = pki, free_port(), free_port()
        own = {"TLS": tls, "METRICS": f"127.0.0.1:{self.metrics_port}", "PROBES": f"127.0.0.1:{self.probes_port}"}
        own |= {"LISTEN": f"127.0.0.1:{port}"} if port else {}
        env = {f"FLEETGATE_{key.removeprefix('FLEETGATE_')}": str(value) for key, value in (own | settings).items()}
        program = Path(sys.executable).with_name(f"fleetgate-{name}")
        super().__init__([program], folder / f"{label or name}.log", port, env)
        self.address = f"127.0.0.1:{port}"

    def events(self):
        """Every whole line that it has printed, each of which must be JSON."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def said(self, words):
        return eventually(lambda: any(words in event.get("message", "") for event in self.events()), seconds=60)

    def metrics(self, of_run=None):
        """By name, then by the values of the labels other than run_id."""
        context = self.pki.context("monitor")
        connection = _NamedConnection("127.0.0.1", self.metrics_port, context=context)
        connection.request("GET", "/metrics")
        found = {}
        for family in text_string_to_metric_families(connection.getresponse().read().decode()):
            for name, labels, value, *_ in family.samples:
                key = ",".join(labels[label] for label in sorted(labels) if label != "run_id")
                if of_run in (None, labels.get("run_id")):
                    found.setdefault(name.removeprefix("fleetgate_"), {})[key] = value
        connection.close()
        return found

    def probe(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.probes_port}{path}") as answer:
                return answer.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None


class _NamedConnection(http.client.HTTPSConnection):
    def connect(self):
        http.client.HTTPConnection.connect(self)
        self.sock = self._context.wrap_socket(self.sock, server_hostname=METRICS_HOST)


class Deployment(ServerGroup):
    """Services are described here, and started by the test."""

    def __init__(self, folder, store=None):
        super().__init__(folder)
        self.store, self.pki = store or {}, Pki(folder / "pki")
        self.catalog = open_catalog(store_settings(self.store), folder / "runs")
        self.evaluator = self._service("evaluator", self.pki.issue("evaluator"), {}, free_port())
        self.aggregator = self.another_aggregator("aggregator")
        self.operator = RemoteOperator(peers(self.aggregator.address, self.pki.security("operator")))
        self.operator_flags = [f"--aggregator={self.aggregator.address}", f"--tls={self.pki.issue('operator')}"]

    def another_aggregator(self, label):
        settings = {"EVALUATOR": self.evaluator.address, "LEASE_SECONDS": 2} | self.store
        return self._service("aggregator", self.pki.issue("aggregator"), settings, free_port(), label)

    def site(self, ids, **settings):
        settings = {"AGGREGATOR": self.aggregator.address, "STATE": self.folder / f"state{ids}"} | settings
        return self._service("client", self.pki.issue("client", ids), settings, label=f"site{ids}")

    def with_checkpoints(self, *aggregators):
        self.hold_at("none")
        for aggregator in aggregators:
            aggregator.command = [sys.executable, str(Path(__file__).with_name("checkpointed_aggregator.py"))]

    def hold_at(self, point):
        """Let a held aggregator go, and hold it again at "ROUND STAGE"."""
        (self.folder / f"reached {point}").unlink(missing_ok=True)
        write_atomic(self.folder / "checkpoint", point.encode(), durable=False)

    def reaches(self, point):
        return self.wait_for((self.folder / f"reached {point}").exists, pause=0.005)

    def submit(self, config):
        return self.operator.submit(config, config.build_task().initial_model(config.hidden))

    def until(self, wanted):
        """The first status that is as wanted."""
        report = {}

        def there():
            with suppress(FleetgateError):
                report.update(self.operator.status())
                return wanted(report)

        try:
            self.wait_for(there)
        except AssertionError as error:
            error.add_note(f"The last status: {report}")
            raise
        return report

    def _service(self, name, tls, settings, port=None, label=None):
        return self.add(Service(name, self.folder, self.pki, tls, settings, port, label))
