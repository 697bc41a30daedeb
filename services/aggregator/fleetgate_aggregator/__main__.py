import argparse
import time
from pathlib import Path

from fleetgate.federation.config_file import stored_config
from fleetgate.federation.inbox import POLL_SECONDS, Inbox
from fleetgate.federation.runner import run_to_end
from fleetgate.rpc.aggregator import AggregatorServicer
from fleetgate.rpc.channels import connect, serving
from fleetgate.rpc.evaluator import RemoteEvaluator
from fleetgate.rpc.service import ANY_LOOPBACK_PORT, announce, run_service
from fleetgate.store.embedded import EmbeddedStore

_SPARE_THREADS = 16


def serve(arguments: argparse.Namespace) -> None:
    store = EmbeddedStore(arguments.run)
    config = stored_config(store.header, arguments.set)
    inbox = Inbox(store.header.run_id, config)
    evaluator = RemoteEvaluator(config, [connect(address) for address in arguments.evaluator])
    # A waiting poll holds a thread, and each client may be a site of its own.
    with serving(arguments.listen, AggregatorServicer(inbox).register, config.client_count + _SPARE_THREADS) as address:
        announce(address=address)
        run_to_end(store, config, inbox, evaluator)
        inbox.finish()
        if not arguments.supervised:
            time.sleep(POLL_SECONDS)  # so that a site between two polls hears it too


if __name__ == "__main__":
    parser = argparse.ArgumentParser("fleetgate_aggregator", description="Play a stored run's remaining rounds.")
    parser.add_argument("run", type=Path, help="the run's folder")
    parser.add_argument("--listen", default=ANY_LOOPBACK_PORT, metavar="HOST:PORT")
    parser.add_argument("--evaluator", action="append", required=True, metavar="HOST:PORT", help="once a replica")
    parser.add_argument("--set", action="append", default=[], metavar="operation.KEY=VALUE")
    run_service(parser, serve)
