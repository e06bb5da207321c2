"""Faster float32 linear layers, whose arithmetic stays as precise."""

import ctypes
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# oneDNN repacks its second operand on every call. With so many rows, let that be the input.
_FEW_ROWS = range(8, 33)
_PACKED_FOR_ROWS = 256
_RETURNED_AT_ONCE = 2**25  # bytes


def has_onednn() -> bool:
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def use_onednn(modules: Iterable[nn.Module]) -> None:
    """On x86, torch's default can be half as fast as oneDNN. Only `forward` is replaced."""
    if has_onednn():
        for layer in filter(_suits_onednn, modules):
            layer.forward = partial(_onednn_forward, layer)


def lay_out_as_linear(network: nn.Module) -> None:
    """GPT-2's layers store their weights transposed, which oneDNN reads more slowly."""
    for layer in network.modules():
        if isinstance(layer, Conv1D) and has_onednn() and _suits_onednn(layer):
            layer.weight.data = layer.weight.data.T.contiguous().T


def pack_weights(network: Any) -> None:
    """Put weights in oneDNN's own order once, and not in every call. Nothing else can read them.

    Call it after `use_onednn`. A weight that the embedding shares stays, or there would be two.
    """
    shared, freed = _held_elsewhere(network), 0
    for layer in network.modules():
        is_ours = getattr(vars(layer).get("forward"), "func", None) is _onednn_forward
        if is_ours and type(layer) is nn.Linear and id(layer.weight) not in shared:
            freed += layer.weight.nbytes
            layer.weight = nn.Parameter(packed(layer.weight), requires_grad=False)
        if freed > _RETURNED_AT_ONCE:
            _return_freed_memory()
            freed = 0


def _return_freed_memory() -> None:
    """glibc would keep what the loading threads had allocated, and so a second model's worth."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def packed(weight: Tensor) -> Tensor:
    result: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _PACKED_FOR_ROWS)
    return result


def _held_elsewhere(network: Any) -> set[int]:
    """The embedding's weight; and the first, whose type transformers takes for the model's."""
    return {id(network.get_input_embeddings().weight), id(next(network.parameters()))}


def _suits_onednn(layer: nn.Module) -> bool:
    if type(layer) not in (nn.Linear, Conv1D) or "forward" in vars(layer):
        return False
    weight = layer.weight
    return type(weight) is nn.Parameter and weight.is_cpu and weight.dtype == torch.float32


def _onednn_forward(layer: Any, x: Tensor) -> Tensor:
    weight = layer.weight.T if type(layer) is Conv1D else layer.weight
    rows = x.numel() // x.shape[-1]
    if layer.bias is None and rows in _FEW_ROWS and not weight.is_mkldnn:
        flipped = onednn_linear(x.reshape(rows, -1), None, weight)
        return flipped.T.contiguous().view(*x.shape[:-1], -1)
    return onednn_linear(weight, layer.bias, x)


def onednn_linear(weight: Tensor, bias: Tensor | nn.Module | None, x: Tensor) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result


def use_tensor_cores(network: Any) -> None:
    """On CUDA, for each layer whose weights bfloat16 holds exactly, as most checkpoints' are.

    A float32 is the sum of three bfloat16s. So three bfloat16 products, summed in float32, lose no
    bit of either factor, and tensor cores do them several times faster than one in float32.
    """
    if not (network.device.type == "cuda" and network.dtype == torch.float32):
        return
    if torch.cuda.get_device_capability(network.device) < (8, 0) or not _precise(network.device):
        return
    shared = _held_elsewhere(network)
    for layer in network.modules():
        if type(layer) is nn.Linear and (short := layer.weight.bfloat16()).equal(layer.weight):
            if id(layer.weight) not in shared:
                layer.weight.data = short
            layer.forward = partial(_in_three_parts, short.T, layer.bias)  # type: ignore[method-assign]


def _precise(device: torch.device) -> bool:
    """A trial, as the sums' precision is up to the device, and an older torch lacks the call."""
    weight, x = torch.randn(2, 64, 4096, generator=torch.Generator().manual_seed(0)).to(device)
    weight = weight.bfloat16().T
    try:
        found = _in_three_parts(weight, None, x)
    except (RuntimeError, TypeError):
        return False
    truth = x.double() @ weight.double()
    return bool((found - truth).norm() < 1e-5 * truth.norm())


def _in_three_parts(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    parts = weight.new_empty(3, *x.shape)
    high, middle, low = parts.unbind()
    rest = x - high.copy_(x)
    torch.sub(rest, middle.copy_(rest), out=low)
    products = torch.mm(parts.view(-1, x.shape[-1]), weight, out_dtype=torch.float32)
    result = products.view(3, *x.shape[:-1], -1).sum(0)
    return result if bias is None else result.add_(bias)
