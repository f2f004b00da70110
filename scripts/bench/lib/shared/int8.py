"""Makes vLLM's CPU build multiply in 8-bit integers, which lets a benchmark run in about half the time.

Give the server `--worker-extension-cls lib.shared.int8.Int8`, which has its worker import this module. Weights have
one scale for each output and activations one for each token. Both are first rotated by a Hadamard matrix, which
spreads out the few large activations (QuaRot, arXiv 2404.00456). It leans on vLLM 0.32's internals.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

Product = Callable[[torch.Tensor], torch.Tensor]
_BLOCK = 128
_HADAMARD = torch.ones(1, 1, dtype=torch.float32, device="cpu")
while len(_HADAMARD) < _BLOCK:
    _HADAMARD = torch.kron(_HADAMARD.new_tensor([[1, 1], [1, -1]]) / 2**0.5, _HADAMARD)


class Int8:
    """An extension that adds nothing to the worker."""


def _rotated(rows: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
    return (rows.reshape(-1, _BLOCK) @ by).view(-1, rows.shape[-1])


def _largest(rows: torch.Tensor) -> torch.Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_(min=1e-12)


def _in_float32(weight: torch.Tensor, steps: torch.Tensor) -> Product:
    """For a processor with AVX2 alone. That sums pairs of products in 16 bits, so activations get 7."""
    zeros, levels = torch.zeros(len(weight), dtype=torch.long), 63
    packed = torch.ops.quantized.linear_prepack(
        torch.quantize_per_channel(weight, steps[:, 0], zeros, 0, torch.qint8), None
    )

    def product(rows: torch.Tensor) -> torch.Tensor:
        scale, multiply = _largest(rows), torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        return multiply(rows.div_(scale), 1 / levels, levels, packed).mul_(scale)

    return product


def _in_bfloat16(weight: torch.Tensor, steps: torch.Tensor) -> Product:
    """A processor with bfloat16 also has the instructions that oneDNN's integer products need."""
    ops, outputs = import_module("vllm._custom_ops"), len(weight)
    whole = weight.div_(steps).round_().to(torch.int8)
    handler = ops.create_onednn_scaled_mm(whole.t(), steps, torch.bfloat16, True, False, 32)

    def product(rows: torch.Tensor) -> torch.Tensor:
        levels, scale, _ = ops.onednn_scaled_int8_quant(rows)
        return ops.onednn_scaled_mm(handler, levels, rows.new_empty(len(rows), outputs), scale, None, None, None)

    return product


def _quantise(layer: Any, remove_weight: bool) -> None:
    rotation = _HADAMARD.to(layer.weight.dtype)
    weight = _rotated(layer.weight.data.float(), rotation.float())
    weight /= (rotation.float() @ rotation.float())[0, 0]  # in bfloat16, the rotation is not quite of length one
    product = (_in_bfloat16 if rotation.dtype == torch.bfloat16 else _in_float32)(weight, _largest(weight) / 127)

    def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        rows = product(_rotated(x, rotation))
        rows = rows.view(*x.shape[:-1], rows.shape[-1])
        return rows if bias is None else rows.add_(bias)

    layer.cpu_linear = linear
    if remove_weight:
        layer.weight = torch.nn.Parameter(torch.empty(0), requires_grad=False)


torch.backends.quantized.engine = "fbgemm"
vars(import_module("vllm.model_executor.layers.utils"))["dispatch_cpu_unquantized_gemm"] = _quantise
