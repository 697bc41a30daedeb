import pytest

from dashboard_support import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched
