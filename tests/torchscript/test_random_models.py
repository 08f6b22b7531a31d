"""The analysis is exact on random models: it agrees with what autograd does over many steps."""

import os
import runpy

import pytest
import torch

from torchscript.random_models import observed_gradients, source

COUNT = int(os.environ.get("DDPLINT_RANDOM_MODELS", "9"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(COUNT))
def test_agrees_with_autograd(seed, check, tmp_path):
    job = tmp_path / "model.py"
    job.write_text(source(seed))
    model = runpy.run_path(str(job), run_name=f"random_model_{seed}")["Model"]()
    try:
        torch.jit.script(model).save(tmp_path / "model.pt")
    except RuntimeError as error:
        if "INTERNAL ASSERT FAILED" not in str(error):
            raise
        pytest.skip("torch cannot script this mix of returns and loops")
    (report,), _ = check(tmp_path / "model.pt")
    assert {each["name"]: each["gradient"] for each in report["parameters"]} == observed_gradients(model)
