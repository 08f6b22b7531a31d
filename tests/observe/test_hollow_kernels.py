"""Hollow operators are registered under names that exist, and give what the real kernels give."""

import functools

import pytest
import torch

from ddplint.observe.values import invention, meta_kernels, operator_names
from observe.kernel_comparison import Comparison, compare_samples, operator_samples


def test_every_registered_name_is_an_operator():
    existing = {
        name.partition(".")[0].removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names()
    }
    later = {name for name, version in operator_names.ADDED_IN.items() if torch.__version__ < version}
    assert len(operator_names.REGISTERED) > 200
    assert operator_names.REGISTERED - later - existing == set()


@pytest.mark.parametrize("rows", [{"abs abs": 1}, {"abs exp": 1, "abs": 2}])
def test_a_name_cannot_be_registered_twice(rows):
    with pytest.raises(ValueError, match="abs is registered twice"):
        operator_names.table(rows)


def test_hollow_results_are_like_real_ones(request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # The samples are tiny, and waiting threads only slow them down.
    found = compare_samples(operator_samples(), samples_of_each=2)
    assert found.differences == {}
    assert len(found.compared) > 400


def test_the_comparison_notices_wrong_strides_and_a_wrong_sign(monkeypatch):
    monkeypatch.delitem(meta_kernels._CORRECTIONS, "_linalg_svd")
    monkeypatch.setitem(invention._RANGES, "neg", invention.Range.NONNEGATIVE)
    with Comparison() as found:
        torch.linalg.svd(torch.ones(13, 11)).S.neg()
    assert set(found.differences) == {("aten._linalg_svd.default", "strides"), ("aten.neg.default", "range")}
