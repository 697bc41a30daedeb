import argparse
from pathlib import Path

from fleetgate.federation.client_memory import ClientMemory
from fleetgate.federation.pool import WorkerPool
from fleetgate.federation.site import Site
from fleetgate.rpc.aggregator import RemoteAggregator
from fleetgate.rpc.channels import connect
from fleetgate.rpc.service import run_service


def serve(arguments: argparse.Namespace) -> None:
    aggregator = RemoteAggregator(connect(arguments.aggregator), arguments.patience)
    config = aggregator.join(arguments.ids)
    memory = ClientMemory(arguments.state, accept_reset=arguments.accept_multiplier_reset)
    with WorkerPool(arguments.workers, config.operation) as pool:
        Site(config, arguments.ids, aggregator, pool, memory, telemetry=not arguments.no_telemetry).serve()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("fleetgate_client", description="Train, score and upload for some client ids.")
    parser.add_argument("--aggregator", required=True, metavar="HOST:PORT")
    parser.add_argument("--ids", type=int, nargs="+", required=True)
    parser.add_argument("--state", type=Path, required=True, help="the folder that keeps each client's multiplier")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--patience", type=float, default=600, help="seconds to wait for an absent aggregator")
    parser.add_argument("--no-telemetry", action="store_true")
    parser.add_argument("--accept-multiplier-reset", action="store_true")
    run_service(parser, serve)
