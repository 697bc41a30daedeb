"""What the shell offers for the values of options."""

from fleetgate.federation.presets import PRESETS


def presets(incomplete: str) -> list[str]:
    return [name for name in PRESETS if name.startswith(incomplete)]


def keys(incomplete: str) -> list[str]:
    from fleetgate.federation.config import RunConfig

    return _starting(RunConfig().every_key(), incomplete)


def peer_keys(incomplete: str) -> list[str]:
    from fleetgate.peer.config import PeerConfig

    return _starting(PeerConfig().model_dump(), incomplete)


def coupling_keys(incomplete: str) -> list[str]:
    from fleetgate.coupling.config import CouplingConfig

    return _starting(CouplingConfig().model_dump(), incomplete)


def _starting(values: dict[str, object], incomplete: str) -> list[str]:
    from fleetgate.federation.config import flattened

    return [name for name, _ in flattened(values) if name.startswith(incomplete)]
