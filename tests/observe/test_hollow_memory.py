"""What FSDP, DTensor and fused optimizers do to hollow tensors touches none of their memory."""

import ctypes
import mmap

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore

from ddplint.observe.values import taint
from ddplint.observe.values.history import digest
from ddplint.observe.values.hollow import is_hollow

pytestmark = pytest.mark.usefixtures("mode")


def is_untouched(tensor):
    storage = taint.local(tensor).untyped_storage()
    pages = ctypes.create_string_buffer(-(-storage.nbytes() // mmap.PAGESIZE))
    failed = ctypes.CDLL(None).mincore(
        ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(storage.nbytes()), pages
    )
    return is_hollow(tensor) and not failed and not any(pages.raw)


@pytest.fixture
def mesh():
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield DeviceMesh("cpu", [0, 1])
    dist.destroy_process_group()


def test_resizing_a_hollow_storage_keeps_it():
    tensor = torch.empty(300, 300)
    tensor.untyped_storage().resize_(0)
    tensor.untyped_storage().resize_(tensor.nbytes)
    assert is_untouched(tensor.add_(1))


def test_copies_out_of_a_flat_buffer_fill_only_the_real_targets():
    flat, large, small = torch.randn(90_004), torch.empty(90_000), torch.full((4,), torch.nan)
    torch.split_with_sizes_copy(flat, [90_000, 4], out=[large, small])
    assert is_untouched(flat) and is_untouched(large) and digest(large) == digest(flat[:90_000])
    assert torch.equal(small, flat[90_000:])


def test_an_empty_out_tensor_takes_the_shape_of_a_hollow_result():
    out = torch.empty(0)
    torch.cat([torch.randn(300, 300)] * 2, out=out)
    assert out.shape == (600, 300) and is_untouched(out)


@pytest.mark.parametrize("option", ["foreach", "fused"])
def test_an_optimizer_updates_the_real_parameters_in_a_mixed_list(option):
    large, small = (torch.zeros(size, requires_grad=True) for size in (100_000, 2))
    before = digest(large)
    large.grad, small.grad = torch.ones_like(large), torch.ones_like(small)
    torch.optim.Adam([large, small], lr=0.5, **{option: True}).step()
    assert small.tolist() == pytest.approx([-0.5, -0.5])
    assert is_untouched(large) and digest(large) != before


def test_unscaling_finds_no_infinity_in_a_hollow_gradient():
    gradients, found = [torch.ones(100_000), torch.ones(2)], torch.zeros(1)
    torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, torch.tensor(0.5))
    assert not found and gradients[1].tolist() == [0.5, 0.5]


def test_fake_tensors_are_left_alone(mode):
    with FakeTensorMode():
        fake = torch.empty(1000, 1000) * 2
    assert not is_hollow(fake) and not mode.hollow.elements


def test_a_dtensor_has_the_facts_of_its_local_part(mesh):
    replicated = distribute_tensor(torch.randn(600, 300), mesh, [Replicate()])
    taint.add(replicated, taint.DATA)
    result = replicated.redistribute(mesh, [Shard(0)]) * 2
    assert result.to_local().shape == (300, 300) and is_untouched(result)
    assert taint.of(result) & taint.DATA and digest(result) == digest(result.to_local())


def test_a_functional_collective_copies_nothing(mesh):
    reduced = _functional_collectives.all_reduce(torch.randn(300, 300), "sum", mesh)
    assert is_untouched(reduced) and is_untouched(reduced + 1)


@pytest.mark.skipif(not hasattr(torch.cpu.Stream, "record_event"), reason="this FSDP2 needs a GPU")
def test_fsdp2_trains_hollow_parameters(mesh):
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 512))
    for unit in (*model, model):
        fully_shard(unit, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        before = digest(model[0].weight)
        model(torch.ones(2, 512)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        assert is_untouched(model[0].weight) and digest(model[0].weight) != before


@pytest.mark.skipif(not hasattr(torch, "_grouped_mm"), reason="this torch has no grouped product")
def test_a_grouped_product_of_float32_experts_is_hollow():
    ends = torch.tensor([256, 512], dtype=torch.int32)
    result = torch._grouped_mm(torch.empty(512, 8192), torch.empty(2, 8192, 8192), offs=ends)
    assert (result.shape, result.dtype) == ((512, 8192), torch.float32) and is_untouched(result)


def test_a_model_that_was_built_on_the_meta_device_gets_hollow_weights(mode):
    layer = torch.nn.Linear(1024, 1024, device="meta")
    assert torch.empty_like(layer.weight).is_meta
    layer.to_empty(device="cpu")
    assert is_hollow(layer.weight) and not is_hollow(layer.bias)


def test_a_huge_tensor_can_be_asked_whether_it_is_pinned():
    assert not torch.empty(1 << 27).is_pinned()
