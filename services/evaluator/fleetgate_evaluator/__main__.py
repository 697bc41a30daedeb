import argparse
import threading

from fleetgate.federation.pool import WorkerPool
from fleetgate.rpc.channels import serving
from fleetgate.rpc.evaluator import EvaluatorServicer
from fleetgate.rpc.service import ANY_LOOPBACK_PORT, announce, run_service

_CALLS_AT_ONCE = 8


def serve(arguments: argparse.Namespace) -> None:
    with (
        WorkerPool(arguments.workers) as pool,
        serving(arguments.listen, EvaluatorServicer(pool).register, _CALLS_AT_ONCE) as address,
    ):
        announce(address=address)
        threading.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("fleetgate_evaluator", description="Run rollouts and fine-tuning on request.")
    parser.add_argument("--listen", default=ANY_LOOPBACK_PORT, metavar="HOST:PORT")
    parser.add_argument("--workers", type=int, default=1)
    run_service(parser, serve)
