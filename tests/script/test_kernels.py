"""Kernels that need a GPU are left out, and gradient flows as it would."""

import subprocess
import sys
import sysconfig

from script.running import SCRIPTS, run

EXTENSION = """
#include <Python.h>
static PyObject *reduce(PyObject *self, PyObject *args) {
  return PyErr_Format(PyExc_RuntimeError, "input must be a CUDA tensor");
}
static PyMethodDef functions[] = {
    {"reduce", reduce, METH_VARARGS, "reduce(arg0: torch.Tensor, arg1: torch.Tensor) -> None\\n"}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native_kernels", 0, -1, functions};
PyMODINIT_FUNC PyInit_native_kernels(void) { return PyModule_Create(&module); }
"""
"""What pybind11 makes of a CUDA extension, which itself would take a minute to compile."""


def test_triton_extensions_operators_xformers_and_fused_optimizers(tmp_path):
    compiler = ["gcc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-"]
    subprocess.run([*compiler, "-o", tmp_path / "native_kernels.so"], input=EXTENSION, text=True, check=True)
    code, report = run(SCRIPTS / "with_kernels.py", 8, 16384, cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert code == 1, report
    idle = [each["name"] for each in report["parameters"] if each["gradient"] != "always"]
    assert idle == ["0.norm.shift", "1.norm.shift"], report["verdicts"]
    assert any("kernels that need a GPU" in caveat["message"] for caveat in report["caveats"])


def test_flex_attention_trains_the_parameters_of_its_score_even_as_one_graph(tmp_path):
    code, report = run(SCRIPTS / "flex.py", 1024, "fullgraph", cwd=tmp_path)
    assert code == 1, report
    assert report["findings"][0]["rule"] == "unused-parameter"
    assert [each["name"] for each in report["parameters"] if each["gradient"] != "always"] == ["spare"]


LISTS_PACKAGES = """
from importlib import metadata
from ddplint.patches import packages
packages.install(print)
import flash_attn
(provider,) = metadata.packages_distributions()["flash_attn"]
assert metadata.version(provider) == metadata.version("flash-attn") == flash_attn.__version__
"""


def test_the_stand_in_for_flash_attention_has_a_distribution():
    subprocess.run([sys.executable, "-c", LISTS_PACKAGES], check=True)


HALF_WEIGHTS = """
import torch

torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
frozen = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.GroupNorm(2, 4)).half().requires_grad_(False)
with torch.autocast("cuda"):
    model(frozen(torch.randn(2, 4))).sum().backward()
"""


def test_norms_take_mixed_types_under_autocast_as_on_a_gpu(tmp_path):
    (tmp_path / "train.py").write_text(HALF_WEIGHTS)
    code, report = run("train.py", cwd=tmp_path)
    assert code == 0, report
