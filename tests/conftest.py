import os

# Before NumPy and PyTorch load: the tests share the cores with the workers that they start.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[name] = "1"

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from fleetgate.federation.pool import WorkerPool  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pool():
    with WorkerPool(2) as workers:
        yield workers
