"""Makes vLLM's CPU build multiply in 8-bit integers, for benchmarks on a processor without bfloat16.

Give a float32 server `--worker-extension-cls lib.shared.int8.Int8`, which has its worker import this module. Weights
have one scale for each output and activations one for each token. Both are first rotated by a Hadamard matrix, which
spreads out the few large activations (QuaRot, arXiv 2404.00456). It leans on vLLM 0.32's internals.
"""

from importlib import import_module
from typing import Any

import torch

_BLOCK = 128
_LEVELS = 63
"""Activations get 7 bits, since AVX2 sums pairs of products in 16."""
_HADAMARD = torch.ones(1, 1, dtype=torch.float32, device="cpu")
while len(_HADAMARD) < _BLOCK:
    _HADAMARD = torch.kron(_HADAMARD.new_tensor([[1, 1], [1, -1]]) / 2**0.5, _HADAMARD)


class Int8:
    """An extension that adds nothing to the worker."""


def _rotated(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows after rotation, and the largest magnitude in each."""
    turned = (rows.reshape(-1, _BLOCK) @ _HADAMARD).view(-1, rows.shape[-1])
    return turned, turned.abs().amax(1, keepdim=True).clamp_(min=1e-12)


def _quantise(layer: Any, remove_weight: bool) -> None:
    weight, largest = _rotated(layer.weight.data)
    zeros = torch.zeros(len(weight), dtype=torch.long)
    packed = torch.ops.quantized.linear_prepack(
        torch.quantize_per_channel(weight, largest[:, 0] / 127, zeros, 0, torch.qint8), None
    )

    def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        rows, scale = _rotated(x)
        product: torch.Tensor = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
            rows.div_(scale), 1 / _LEVELS, _LEVELS, packed
        )
        product = product.mul_(scale).view(*x.shape[:-1], product.shape[-1])
        return product if bias is None else product.add_(bias)

    layer.cpu_linear = linear
    if remove_weight:
        layer.weight = torch.nn.Parameter(torch.empty(0), requires_grad=False)


torch.backends.quantized.engine = "fbgemm"
vars(import_module("vllm.model_executor.layers.utils"))["dispatch_cpu_unquantized_gemm"] = _quantise
