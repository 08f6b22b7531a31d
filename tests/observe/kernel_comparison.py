"""Runs each operator twice, with its real kernel and on hollow inputs, and lists where the two differ.

`python tests/observe/kernel_comparison.py` does so for all of torch's operator samples.
"""

import collections
import itertools
import random
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ddplint.observe.draws.variation import Variation
from ddplint.observe.values import invention, operators, taint
from ddplint.observe.values.call import Call
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.observe.values.hollow import Hollow, mark_hollow
from ddplint.observe.values.invention import Range
from ddplint.patches.torch_private import DispatchMode

BOUNDS = {Range.NONNEGATIVE: (0, torch.inf), Range.PROBABILITY: (0, 1), Range.NONPOSITIVE: (-torch.inf, 0)}
# Their sign is promised for log-probabilities and for targets from 0 to 1, and the samples hold any numbers.
SAMPLED_OUTSIDE_THEIR_DOMAIN = {"nll_loss_forward", "nll_loss2d_forward", "binary_cross_entropy_with_logits"}
STRIDES_VARY_WITH_THE_BUILD = {"_fft_r2c"}  # MKL and pocketfft lay their results out differently.
REFUSE_CHANNELS_LAST = {"nn.functional.max_pool3d", "nn.functional.nll_loss"}


def is_plain(tensor):
    return tensor.layout is torch.strided and not tensor.is_nested and tensor.is_cpu


def is_image(value):
    return torch.is_tensor(value) and value.dim() == 4 and is_plain(value)


def twin(value):
    """A copy with the same strides. A floating one is hollow, and knows the sign that it had."""
    if not torch.is_tensor(value):
        return value
    storage = value.untyped_storage().clone()
    copy = value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())
    if copy.is_floating_point() and copy.numel():
        taint.facts(copy).nonnegative = bool((copy >= 0).all())
        mark_hollow(copy)
    return copy


def steps(tensor):
    """The stride of a dimension of length one, or of an empty tensor, means nothing."""
    return [
        step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1 and tensor.numel()
    ]


def is_within(tensor, within):
    low, high = BOUNDS[within]
    return not ((tensor < low) | (tensor > high)).any()


def is_in_domain(call):
    weight = call.arguments().get("weight")
    return call.op.key not in SAMPLED_OUTSIDE_THEIR_DOMAIN and (weight is None or (weight >= 0).all())


class Comparison(DispatchMode):
    def __init__(self):
        super().__init__()
        self.compared = collections.Counter()
        self.differences = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        op, inputs = operators.describe(func), taint.tensors_in((*args, *kwargs.values()))
        if op.is_view or not all(map(is_plain, inputs)) or not any(t.is_floating_point() for t in inputs):
            return func(*args, **kwargs)
        # With a limit of zero every floating result is hollow; with the other, results are invented.
        twins = {limit: tree_map(twin, (args, kwargs)) for limit in (0, 1 << 16)}
        real = func(*args, **kwargs)
        self.compared[str(func)] += 1
        for limit, (own_args, own_kwargs) in twins.items():
            for kind, detail in self.compare(Call(func, op, own_args, own_kwargs), limit, real):
                self.differences.setdefault((str(func), kind), detail)
        return real

    def compare(self, call, limit, real):
        shapes = [(list(t.shape), t.stride()) for t in call.inputs]
        within = invention.range_of(call)
        before = [(t, t.untyped_storage().clone()) for t in call.inputs if taint.facts(t).hollow]
        try:
            with ValueMode(Hollow(True, limit), Variation(print)):
                hollow = call.run()
        except Exception as error:
            yield "error", f"{shapes}: {error!r}"
            return
        for tensor, storage in before:
            if not torch.equal(*(torch.ByteTensor(s) for s in (tensor.untyped_storage(), storage))):
                yield "memory", f"{shapes}: a hollow input was written"
        ours, theirs = tree_leaves(hollow), tree_leaves(real)
        if [type(value) for value in ours] != [type(value) for value in theirs]:
            yield (
                "results",
                f"{shapes}: {[type(x).__name__ for x in ours]}, really {[type(x).__name__ for x in theirs]}",
            )
            return
        for index, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            if not torch.is_tensor(their):
                continue
            if (our.dtype, our.layout) != (their.dtype, their.layout):
                yield "dtype", f"{shapes}: result {index} is {our.dtype}, really {their.dtype}"
            elif not is_plain(their) or (call.op.reveals_values and call.op.key != "index"):
                continue
            elif our.shape != their.shape:
                yield "shape", f"{shapes}: result {index} is {our.shape}, really {their.shape}"
            elif steps(our) != steps(their) and call.op.key not in STRIDES_VARY_WITH_THE_BUILD:
                yield "strides", f"{shapes}: result {index} has {our.stride()}, really {their.stride()}"
            if within is not Range.ANY and their.is_floating_point() and is_plain(their):
                if is_in_domain(call) and not is_within(their, within):
                    yield "range", f"{shapes}: the real result {index} is not {within.name}"
                if not taint.facts(our).hollow and not is_within(our, within):
                    yield "range", f"{shapes}: the invented result {index} is not {within.name}"

    def run_sample(self, info, sample):
        """Forward, and backward where there is one."""
        with self:
            results = taint.tensors_in([info(sample.input, *sample.args, **sample.kwargs)])
            roots = [t for t in results if t.requires_grad and is_plain(t)]
            if roots:
                torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])


def compare_samples(infos, samples_of_each=None):
    comparison = Comparison()
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore")
        for info in infos:
            if torch.float32 not in info.supported_dtypes("cpu"):
                continue
            has_backward = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu")
            torch.default_generator.manual_seed(0)
            random.seed(0)
            # `info.sample_inputs` inspects the stack, which takes longer than all the operators.
            samples = list(info.sample_inputs_func(info, "cpu", torch.float32, has_backward))
            random.Random(0).shuffle(samples)
            for sample in itertools.islice(samples, samples_of_each):
                comparison.run_sample(info, sample)
                if is_image(sample.input) and info.name not in REFUSE_CHANNELS_LAST:
                    image = sample.input.detach().contiguous(memory_format=torch.channels_last)
                    sample.input = image.requires_grad_(sample.input.requires_grad)
                    comparison.run_sample(info, sample)
    return comparison


def operator_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    return [info for info in op_db if not info.name.startswith("jiterator")]


if __name__ == "__main__":
    found = compare_samples(operator_samples())
    for (name, kind), detail in sorted(found.differences.items()):
        print(name, kind, detail)
    print(
        f"{found.compared.total()} calls of {len(found.compared)} operators, {len(found.differences)} faults"
    )
