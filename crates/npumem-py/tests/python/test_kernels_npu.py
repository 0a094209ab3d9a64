"""A dry run's rules for Ascend, judged by what the real torch_npu keeps for the backward pass, on fake tensors."""

import sys

import pytest
import standin
import torch
from isolation import in_child
from npumem.torch import estimate
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

standin.import_torch_npu()
torch_npu = sys.modules["torch_npu"]


def tensor(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, device="npu", dtype=dtype, requires_grad=dtype.is_floating_point)


def attention(mask=None, keys=8, dtype=torch.bfloat16, **options):
    query, key, value = (tensor(2, 512, heads, 64, dtype=dtype).transpose(1, 2) for heads in (8, keys, keys))
    return functional.scaled_dot_product_attention(query, key, value, mask, **options)


def under_autocast(work):
    torch.set_autocast_enabled("npu", True)
    torch.set_autocast_dtype("npu", torch.bfloat16)
    return work()


def wide(*shape):
    return tensor(*shape, dtype=torch.float32)


CASES = {
    "attention": attention,
    "causal attention": lambda: attention(is_causal=True),
    "attention in float32": lambda: attention(dtype=torch.float32),
    "grouped heads": lambda: attention(keys=2, enable_gqa=True),
    "a mask of booleans": lambda: attention(tensor(2, 1, 512, 512, dtype=torch.bool)),
    "a mask of floats": lambda: attention(tensor(2, 1, 512, 512).detach()),
    "dropout": lambda: functional.dropout(tensor(1024, 1024), 0.1),
    "autocast of a product": lambda: under_autocast(
        lambda: functional.linear(wide(512, 256), wide(128, 256))
    ),
    "autocast of einsum": lambda: under_autocast(
        lambda: torch.einsum("ij,kj->ik", wide(512, 256), wide(128, 256))
    ),
    "autocast of a softmax": lambda: under_autocast(lambda: tensor(512, 256).softmax(-1)),
    "autocast of a norm": lambda: under_autocast(lambda: functional.layer_norm(tensor(512, 256), [256])),
    "autocast of a loss": lambda: under_autocast(
        lambda: functional.cross_entropy(tensor(128, 1000), tensor(128, dtype=torch.int64))
    ),
    "npu_rms_norm": lambda: torch_npu.npu_rms_norm(tensor(64, 1024), tensor(1024))[0],
    "npu_swiglu": lambda: torch_npu.npu_swiglu(tensor(64, 1024)),
    "npu_rotary_mul": lambda: torch_npu.npu_rotary_mul(
        tensor(2, 64, 8, 128), tensor(1, 64, 1, 128), tensor(1, 64, 1, 128)
    ),
    "npu_fusion_attention": lambda: torch_npu.npu_fusion_attention(
        *(tensor(2, 512, 8, 64) for _ in range(3)), 8, "BSND"
    )[0],
}


# A fake dropout has PyTorch's own rule, so the kernel that torch_npu runs for it is called by name.
REAL_CASES = {**CASES, "dropout": lambda: torch.ops.npu._npu_dropout(tensor(1024, 1024), 0.1)[0]}


def kept(work):
    """The result's type and layout, and the bytes that its derivative keeps."""
    storages = {}

    def note(saved):
        storages[saved.untyped_storage()._cdata] = saved
        return saved

    with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        result = work()
    return (
        str(result.dtype),
        result.is_contiguous(),
        sum(it.untyped_storage().nbytes() for it in storages.values()),
    )


def really_kept(work):
    torch.npu.set_device(0)
    with FakeTensorMode(allow_non_fake_inputs=True):
        return kept(work)


@pytest.mark.parametrize("name", CASES)
def test_a_dry_run_keeps_what_torch_npu_keeps(name, capsys):
    *layout, size = in_child(really_kept, REAL_CASES[name])
    estimate(lambda: lambda: print(*kept(CASES[name])), "npu")
    *our_layout, our_size = capsys.readouterr().out.splitlines()[0].split()
    assert our_layout == list(map(str, layout))
    # Seeds and offsets are a few bytes.
    assert int(our_size) == pytest.approx(size, abs=64)
