import pytest
import torch

from ddplint.observe.dispatch_mode import ValueMode
from ddplint.observe.hollow import Hollow
from ddplint.observe.variation import Variation


@pytest.fixture
def mode():
    """Active for the length of the test, with torch's generator seeded."""
    with torch.random.fork_rng(devices=[]), ValueMode(Hollow(enabled=True), Variation(print)) as active:
        torch.default_generator.manual_seed(0)
        yield active
