"""What the shell offers for the values of options."""

from fleetgate.federation.presets import PRESETS


def presets(incomplete: str) -> list[str]:
    return [name for name in PRESETS if name.startswith(incomplete)]


def peer_keys(incomplete: str) -> list[str]:
    from fleetgate.federation.config import flattened
    from fleetgate.peer.config import PeerConfig

    return [name for name, _ in flattened(PeerConfig().model_dump()) if name.startswith(incomplete)]


def keys(incomplete: str) -> list[str]:
    from fleetgate.federation.config import RunConfig, flattened

    return [name for name, _ in flattened(RunConfig().every_key()) if name.startswith(incomplete)]
