"""Episode seeds, and a run's plan of them. Each (namespace, role) owns its own range, so no seed serves two purposes.

A seed has 53 bits, which JSON readers keep exactly: namespace (2), role (4), then a position (47). The
position counts (round, slot, episode) from an offset that the run seed picks. A slot is a client, or a
scenario's place in its suite. The arm is no part of it, so arms with one run seed meet the same episodes.
"""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from fleetgate.core.errors import InputError

# Raise this with any change to seeds, draws or map banks: stored runs name the version that made them.
GENERATOR_VERSION = 1
# A seed holds the index of each, so new entries go last.
Namespace = Literal["main", "pilot", "tuning", "development"]
Role = Literal[
    "train", "local-score", "validation", "sds-dev", "fit", "h3", "accept", "ft", "distill", "id-test", "ood-test"
]
NAMESPACES: tuple[Namespace, ...] = get_args(Namespace)
ROLES: tuple[Role, ...] = get_args(Role)
MAX_ROUNDS = 2**15
MAX_SLOTS = 2**12
MAX_EPISODES = 2**20
_RANGE = MAX_ROUNDS * MAX_SLOTS * MAX_EPISODES
_ROLE_CODES = 16


class Streams(NamedTuple):
    namespace: Namespace
    run_seed: int
    parent: str = ""  # what a run goes on from, so that it meets none of that run's episodes again
    secret: str = ""  # a site's own, so that the server cannot work out its update

    def seeds(self, role: Role, round_: int, slot: int, count: int = MAX_EPISODES) -> range:
        """The seeds of one slot's episodes in one round, in order."""
        if not (0 <= round_ < MAX_ROUNDS and 0 <= slot < MAX_SLOTS and 0 <= count <= MAX_EPISODES):
            raise InputError(
                f"a stream holds at most {MAX_ROUNDS} rounds of {MAX_SLOTS} scenarios with {MAX_EPISODES} "
                f"episodes each; asked for round {round_}, scenario {slot}, {count} episodes"
            )
        # c_hard and R_scale come from the first fit, and must not vary with the run seed.
        run_seed = "shared" if (role, round_) == ("fit", 0) else self.run_seed
        if self.parent:
            run_seed = f"{run_seed}/{self.parent}"
        digest = hashlib.sha256(f"{self.namespace}/{role}/{run_seed}".encode()).digest()
        block = int.from_bytes(digest[:8], "big") + round_ * MAX_SLOTS + slot
        tag = NAMESPACES.index(self.namespace) * _ROLE_CODES + ROLES.index(role)
        first = tag * _RANGE + block * MAX_EPISODES % _RANGE
        if self.secret:  # anywhere in the range, and anew for each block, since there are few enough blocks to try all
            place = hashlib.sha256(f"{self.secret}/{first}".encode()).digest()
            first = tag * _RANGE + int.from_bytes(place, "big") % (_RANGE - MAX_EPISODES)
        return range(first, first + count)


def owner_tag(seed: int) -> int:
    """A number below 64 that stands for the seed's namespace and role."""
    return seed // _RANGE


def owner(seed: int) -> tuple[Namespace, Role] | None:
    namespace, role = divmod(owner_tag(seed), _ROLE_CODES)
    if seed < 0 or namespace >= len(NAMESPACES) or role >= len(ROLES):
        return None
    return NAMESPACES[namespace], ROLES[role]


class SeedBlock(NamedTuple):
    """Consecutive seeds, for one scenario in one round."""

    role: Role
    round: int
    client: int | None
    scenario: str
    scenario_sha256: str
    first_seed: int
    episodes: int  # for training an upper limit: the number depends on how long the episodes last

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.episodes)

    def __str__(self) -> str:
        client = "" if self.client is None else f", client {self.client}"
        return f"{self.role} (round {self.round}{client}, {self.scenario})"


def check_plan(plan: Iterable[SeedBlock], namespace: Namespace) -> None:
    """Refuse a plan in which two blocks share a seed, or a block strays from its role's range."""
    blocks = sorted(plan, key=lambda block: block.first_seed)
    for earlier, later in itertools.pairwise(blocks):
        if later.first_seed in earlier.seeds:
            raise InputError(f"episode seed {later.first_seed} is planned for both {earlier} and {later}")
    for block in blocks:
        if {owner(block.seeds[0]), owner(block.seeds[-1])} != {(namespace, block.role)}:
            raise InputError(f"the seeds of {block} lie outside that role's range in namespace {namespace}")


def departures(block: SeedBlock, used: Sequence[int]) -> list[str]:
    """How the seeds that were used differ from their block, in words. Empty when they agree."""
    planned = block.seeds[: len(used)] if block.role == "train" else block.seeds
    if len(used) != len(planned):
        return [f"{block} ran {len(used)} episodes, not {len(planned)}"]
    pairs = zip(used, planned, strict=True)
    return [f"{block} used seed {seed} in place of {due}" for seed, due in pairs if seed != due][:1]
