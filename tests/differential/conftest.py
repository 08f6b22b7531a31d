import pytest

from differential.real_ddp import RealDdp


@pytest.fixture(scope="package")
def ddp():
    with RealDdp() as oracle:
        yield oracle
