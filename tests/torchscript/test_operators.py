"""The lists in analyzer/torchscript/operators.cpp agree with autograd."""

import pytest
import torch

from torchscript.operator_probes import build
from torchscript.random_models import reached_parameters


@pytest.mark.filterwarnings("ignore")
def test_gradient_flows_where_autograd_sends_it(check, save):
    module, uses = build()
    with torch.jit.optimized_execution(False):
        reached = reached_parameters(module, module._c._get_method("forward")())
    assert len(reached) > 500
    assert len(uses) - len(reached) > 100

    (report,), _ = check(save(module))
    predicted = {each["name"] for each in report["parameters"] if each["gradient"] == "always"}
    assert {uses[name] for name in predicted - reached} == set(), "these pass no gradient"
    assert {uses[name] for name in reached - predicted} == set(), "these pass gradient"
