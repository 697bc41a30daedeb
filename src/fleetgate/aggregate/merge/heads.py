"""Personal heads: the body is merged, and each client keeps its last layers (FedPer, arXiv 1912.00818)."""

from dataclasses import dataclass

from fleetgate.aggregate.merge import Cohort
from fleetgate.aggregate.merge.personal import Personal, offset_of
from fleetgate.core.tensors import State, Tensors


def head_names(parameters: Tensors) -> list[str]:
    """Of each network's last layer. A layer's tensors are named as in `actor.2.weight`."""
    layers = {name: name.split(".") for name in sorted(parameters) if "." in name}
    return [name for name, (net, depth, _) in layers.items() if f"{net}.{int(depth) + 1}.weight" not in layers]


@dataclass(frozen=True)
class Heads(Personal):
    name = "heads"

    def offsets(self, cohort: Cohort, mean: Tensors, state: State) -> tuple[list[Tensors], list[int]]:
        offsets, head = [offset_of(client, state) for client in range(cohort.everyone)], head_names(mean)
        for client, upload in zip(cohort.clients, cohort.uploads, strict=True):
            offsets[client] = {name: upload[name] - mean[name] for name in head}
        return offsets, list(range(cohort.everyone))
