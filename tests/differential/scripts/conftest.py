import pytest

from differential.scripts.oracle import Oracle


@pytest.fixture(scope="package")
def oracle():
    with Oracle() as started:
        yield started
