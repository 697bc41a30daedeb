"""The twin's maps: from memory, else from the disk cache, else from a MetaDrive in a process of its own."""

import threading
from functools import lru_cache
from importlib import metadata

from fleetgate.core import cache
from fleetgate.core.pool import WorkerPool
from fleetgate.scenarios.maps import MapId
from fleetgate.sim.twin.road_network import TwinMap, decode

MAX_LOADED_MAPS = 2048  # about 0.1 MB each
_VERSIONS = [metadata.version(name) for name in ("metadrive-simulator", "panda3d", "shapely", "numpy")]
_STAMP = repr([cache.source_stamp("fleetgate.sim.metadrive.conversion"), *_VERSIONS])
_IDLE_SECONDS = 60.0  # a start costs as much as 25 maps, and a run meets its rarer maps one by one


def _build_in_worker(map_id: MapId) -> bytes:
    from fleetgate.sim.metadrive.conversion import build_and_convert

    return build_and_convert(map_id)


class _MapBuilder:
    """Keeps MetaDrive's memory out of this process, and gives it back once no map has been asked for in a while."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pool: WorkerPool | None = None
        self._idle = threading.Timer(_IDLE_SECONDS, self._stop)

    def build(self, map_id: MapId) -> bytes:
        with self._lock:
            self._idle.cancel()
            self._pool = self._pool or WorkerPool(1)
            data = self._pool.submit(_build_in_worker, map_id).result()
            self._idle = threading.Timer(_IDLE_SECONDS, self._stop)
            self._idle.daemon = True
            self._idle.start()
            return data

    def _stop(self) -> None:
        with self._lock:
            if self._pool:
                self._pool.close()
            self._pool = None


_builder = _MapBuilder()


@lru_cache(MAX_LOADED_MAPS)
def load_map(map_id: MapId) -> TwinMap:
    *numbers, road = map_id
    # In hex, since some file systems take r and R for one letter.
    name = "maps/" + "-".join(str(int(part)) for part in numbers) + (road and f"-{road.encode().hex()}")
    data = cache.read(name, _STAMP)
    if data is None:
        data = _builder.build(map_id)
        cache.write(name, _STAMP, data)
    return decode(data)
