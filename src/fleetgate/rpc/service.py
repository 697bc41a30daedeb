"""What every service process does: log, tell whoever started it what matters, and end cleanly."""

import argparse
import json
import logging
import sys
from collections.abc import Callable

from fleetgate import processes
from fleetgate.errors import FleetgateError

ANY_LOOPBACK_PORT = "127.0.0.1:0"


def announce(**facts: str) -> None:
    """One JSON object a line on standard output: the `address` that it serves, or its last `error`."""
    print(json.dumps(facts), flush=True)


def run_service(parser: argparse.ArgumentParser, serve: Callable[[argparse.Namespace], None]) -> None:
    parser.add_argument("--supervised", action="store_true", help="exit when standard input closes")
    arguments = parser.parse_args()
    if arguments.supervised:
        processes.exit_with_parent()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        serve(arguments)
    except FleetgateError as error:
        announce(error=str(error))
        logging.error("%s", error)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
