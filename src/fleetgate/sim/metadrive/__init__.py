"""The MetaDrive engine: its maps, physics, IDM traffic and sensors, stepped so that episodes repeat exactly."""

import os

from fleetgate.errors import InputError

# pygame, which MetaDrive imports, would greet on standard output.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

try:
    import metadrive  # noqa: F401
except ImportError as error:
    _HINT = (
        " Its OpenCV needs two system libraries; on Debian or Ubuntu: apt-get install libgl1 libglib2.0-0"
        if ".so" in str(error)
        else ""
    )
    raise InputError(f"cannot load MetaDrive: {error}.{_HINT}") from error
