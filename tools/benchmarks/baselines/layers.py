"""PyTorch layers made from jaxcap's weights, and recurrent cells for Python loops."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

Weights = Mapping[str, np.ndarray]
Pair = tuple[Tensor, Tensor]


def parameter(value: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(np.array(value, np.float32, order="C")))


def linear_of(kernel: np.ndarray, bias: np.ndarray | None = None) -> nn.Linear:
    layer = nn.Linear(*kernel.shape, bias=False, device="meta")
    layer.weight = parameter(kernel.T)
    if bias is not None:
        layer.bias = parameter(bias)
    return layer


def linear(weights: Weights, name: str) -> nn.Linear:
    return linear_of(weights[f"{name}/kernel"], weights.get(f"{name}/bias"))


def layer_norm(weights: Weights, name: str) -> nn.LayerNorm:
    layer = nn.LayerNorm(len(weights[f"{name}/scale"]))
    layer.weight, layer.bias = (parameter(weights[f"{name}/{key}"]) for key in ("scale", "bias"))
    return layer


def fused(
    kind: type[nn.LSTM | nn.GRU], weights: Weights, name: str, more: np.ndarray | None = None
) -> nn.RNNBase:
    """A fused layer of one or two directions. `more` is the kernel of further inputs.

    PyTorch's second bias has no counterpart in jaxcap, so it stays zero.
    """
    project, recurrent = weights[f"{name}/project/kernel"], weights[f"{name}/recurrent/kernel"]
    project = project if more is None else np.concatenate([project, more])
    recurrent = recurrent.reshape(-1, *recurrent.shape[-2:])
    count, width, _ = recurrent.shape
    layer = kind(len(project), width, bidirectional=count == 2)
    biases = np.split(weights[f"{name}/project/bias"], count)
    for index, kernel in enumerate(np.split(project, count, axis=1)):
        suffix = "_l0_reverse" if index else "_l0"
        setattr(layer, f"weight_ih{suffix}", parameter(kernel.T))
        setattr(layer, f"weight_hh{suffix}", parameter(recurrent[index].T))
        setattr(layer, f"bias_ih{suffix}", parameter(biases[index]))
        getattr(layer, f"bias_hh{suffix}").requires_grad_(False).zero_()
    return layer


def for_each_caption(x: Tensor, k: int, dim: int = 0) -> Tensor:
    """Turns an axis of items into one of `items * k` rows."""
    if k == 1:
        return x
    shape = *x.shape[: dim + 1], k, *x.shape[dim + 1 :]
    return x.unsqueeze(dim + 1).expand(shape).flatten(dim, dim + 1)


def attend(query: Tensor, keys: Tensor, values: Tensor, scale: float | None = None) -> Tensor:
    """Attention of each item's queries `[items, n, width]` over its own, untiled tokens."""
    heads = (x[:, None] for x in (query, keys, values))
    return nn.functional.scaled_dot_product_attention(*heads, scale=scale).squeeze(1)


def _has_fused_cell(x: Tensor) -> bool:
    """The kernels of `nn.LSTMCell` and `nn.GRUCell` need CUDA. The compiler makes its own."""
    return x.is_cuda and not torch.compiler.is_compiling()


def lstm_cell(projected: Tensor, recurrent: Tensor, cell: Tensor) -> Pair:
    """The new hidden state and cell, from the two parts `[rows, gates]` of the gates' input."""
    projected, cell = projected.to(recurrent.dtype), cell.to(recurrent.dtype)
    if _has_fused_cell(cell):
        return torch.ops.aten._thnn_fused_lstm_cell(projected, recurrent, cell)[:2]
    i, f, g, o = (projected + recurrent).chunk(4, -1)
    cell = torch.addcmul(f.sigmoid() * cell, i.sigmoid(), g.tanh())
    return o.sigmoid() * cell.tanh(), cell


def gru_cell(projected: Tensor, hidden: Tensor, kernel: Tensor) -> Tensor:
    """One step. `projected` is broadcast over any leading axis of `hidden`."""
    recurrent = nn.functional.linear(hidden, kernel)
    if _has_fused_cell(hidden):
        parts = projected.expand_as(recurrent), recurrent, hidden
        flat = (x.to(recurrent.dtype).flatten(0, -2) for x in parts)
        return torch.ops.aten._thnn_fused_gru_cell(*flat)[0].view(hidden.shape)
    reset, update, candidate = projected.chunk(3, -1)
    from_reset, from_update, from_candidate = recurrent.chunk(3, -1)
    candidate = torch.addcmul(candidate, (reset + from_reset).sigmoid(), from_candidate).tanh()
    return torch.addcmul(candidate, (update + from_update).sigmoid(), hidden - candidate)
