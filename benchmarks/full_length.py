"""Should equal weights replace SGDA as the default? Full-length runs of both, with seeds that no study used.

python benchmarks/full_length.py FILE
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

from ablations import fleetgate
from trials import Result, results

from fleetgate.report.wording import number

SGDA, FEDAVG = "fleet", "fleet-fedavg"
FAULTS = {
    "faulty": '[{clients = [3, 9, 14], kind = "reckless"}, {clients = [0, 6], kind = "bad-sensor"}]',
    "honest": "[]",
}
SEEDS = range(50, 53)
EPISODES = 1000  # of each scenario
SR_MARGIN = 0.03  # as in the studies


def played(clients: str, variant: str, seed: int) -> Result:
    keys = f"arm={variant.partition(',')[0]}", f"faults={FAULTS[clients]}", f"seed={seed}", "operation.least_wait=600"
    with tempfile.TemporaryDirectory() as run:
        fleetgate("run", "--transport=inprocess", f"--out={run}", *(f"--set={key}" for key in keys))
        shown = json.loads(fleetgate("show", run, flags=()))
        card = json.loads(fleetgate("evaluate", run, f"--episodes={EPISODES}", "--engine=twin", "--namespace=main"))
    return {rate: card[rate] for rate in ("sr", "cr", "c_ind")} | {"release_round": shown["release"]["round"]}


def changes(file: Path, clients: str) -> dict[str, list[float]]:
    """FedAvg's rates less SGDA's, for each seed."""
    sgda, fedavg = results(
        file, partial(played, clients), [f"{arm}, {clients}" for arm in (SGDA, FEDAVG)], SEEDS
    ).values()
    rates = {
        rate: [new[rate] - old[rate] for old, new in zip(sgda, fedavg, strict=True)] for rate in ("sr", "cr", "c_ind")
    }
    cells = (", ".join(number(100 * change, 1, signed=True) for change in own) for own in rates.values())
    print(f"| {clients} | {' | '.join(cells)} |")
    return rates


def main(file: Path) -> None:
    print("| Clients | Success | Collisions | Unsafe |")
    faulty = changes(file, "faulty")
    confirmed = max(faulty["c_ind"]) < 0 and fmean(faulty["sr"]) > -SR_MARGIN
    if confirmed:  # a default must not cost honest fleets anything
        honest = changes(file, "honest")
        confirmed = fmean(honest["c_ind"]) <= 0 and fmean(honest["sr"]) > -SR_MARGIN
    print("Confirmed" if confirmed else "Not confirmed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
