"""What the checks on neighbours' models are worth: server 0 sends a harmful model, with and without them.

python benchmarks/bad_peers.py [SEEDS] [KEY=VALUE ...]

Prints the honest servers' mean test result, with its 95% interval over the seeds.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

import numpy as np
from threadpoolctl import threadpool_limits

from fleetgate.aggregate.updates import difference, flat, moved
from fleetgate.core.processes import available_cores
from fleetgate.peer.config import PeerConfig, load_peer_config
from fleetgate.peer.inprocess import unstored
from fleetgate.peer.jobs import LocalUpdate
from fleetgate.peer.messages import Offer
from fleetgate.peer.task import build_task
from fleetgate.policy.model import Parameters, decode_tensors, encode_tensors
from fleetgate.stats.estimates import intervals_of

# From the trained model, the round's start, the run's start and a generator.
Lie = Callable[[Parameters, Parameters, Parameters, np.random.Generator], Parameters]
LIES: dict[str, Lie] = {
    "Its true model": lambda model, *_: model,
    "Its model, times 10": lambda model, *_: {name: 10 * tensor for name, tensor in model.items()},
    "Noise of size 1 added": lambda model, _, __, random: moved(model, random.normal(size=len(flat(model)))),
    "The first model": lambda _, __, first, ___: first,
    "Its update, times -4": lambda model, start, *_: moved(start, -4 * flat(difference(model, start))),
}


def honest_result(config: PeerConfig, lie: str) -> float:
    first = build_task(config).initial()

    def sends(own: LocalUpdate) -> Offer:
        if own.server:
            return own.offer
        random = np.random.default_rng([config.seed, own.round])
        model = LIES[lie](decode_tensors(own.offer.parameters), own.start, first, random)
        return own.offer._replace(parameters=encode_tensors(model))

    *_, last = unstored(config, sends)
    return fmean(row["test"] for row in last.servers[1:])


def main(seeds: str = "10", *keys: str) -> None:
    print("| Server 0 sends | Unchecked | Checked |\n| --- | --- | --- |")
    with ProcessPoolExecutor(available_cores(), initializer=threadpool_limits, initargs=(1,)) as pool:
        for lie in LIES:
            jobs = [
                [
                    pool.submit(honest_result, load_peer_config(None, [*keys, f"seed={seed}", checked]), lie)
                    for seed in range(int(seeds))
                ]
                for checked in ("defence.enabled=false", "defence.enabled=true")
            ]
            found = intervals_of(np.array([[job.result() for job in row] for row in jobs]))
            cells = ("{:.3f} [{:.3f}, {:.3f}]".format(each["mean"], *each["interval"]) for each in found)
            print(f"| {lie} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
