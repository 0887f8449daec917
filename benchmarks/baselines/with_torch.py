"""Each benchmark program as a PyTorch user would write it, with the library's fused operators."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def norm_projection(x: Tensor, gain: Tensor, w: Tensor) -> Tensor:
    return functional.linear(functional.rms_norm(x, x.shape[-1:], gain, 1e-5), w)


def packed_swiglu(x: Tensor, w: Tensor) -> Tensor:
    gate, up = functional.linear(x, w).chunk(2, dim=-1)
    return functional.silu(gate) * up


def bottleneck_adapter(x: Tensor, down: Tensor, up: Tensor) -> Tensor:
    return torch.addmm(x, torch.relu(x @ down), up)


def squared_relu_layer(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return torch.relu(functional.linear(x, w, bias)).square()


def residual_layer_norm(x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x + skip, x.shape[-1:], gain, bias, 1e-5)


def log_probabilities(logits: Tensor) -> Tensor:
    return torch.log_softmax(logits, dim=-1)


def int8_projection(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
    return functional.linear(x, w.to(x.dtype)) * scale


def masked_self_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def grouped_decoding(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def kernel_regression(queries: Tensor, points: Tensor, targets: Tensor) -> Tensor:
    bias = -0.5 * points.square().sum(-1)
    q, k, v = (each[None, None] for each in (queries, points, targets))
    return functional.scaled_dot_product_attention(q, k, v, attn_mask=bias[None], scale=1.0)[0, 0]


def packed_attention(q: Tensor, k: Tensor, v: Tensor, sequence: Tensor) -> Tensor:
    seen = (sequence[:, None] == sequence).tril()
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], attn_mask=seen)[0]


def _gradients(function: Callable[..., Tensor], *arguments: Tensor, by: Tensor) -> tuple[Tensor, ...]:
    """The forward and the backward pass. Unlike `torch.autograd.grad`, `torch.compile` can trace this."""
    return torch.func.vjp(function, *arguments)[1](by)


def layer_norm_backward(x: Tensor, gain: Tensor, bias: Tensor, by_y: Tensor) -> tuple[Tensor, ...]:
    def norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], gain, bias, 1e-5)

    return _gradients(norm, x, gain, bias, by=by_y)


def swiglu_backward(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, by_y: Tensor) -> tuple[Tensor, ...]:
    def mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return functional.linear(functional.silu(functional.linear(x, gate)) * functional.linear(x, up), down)

    return _gradients(mlp, x, gate, up, down, by=by_y)


def attention_backward(q: Tensor, k: Tensor, v: Tensor, by_y: Tensor) -> tuple[Tensor, ...]:
    return _gradients(masked_self_attention, q, k, v, by=by_y)


def cross_entropy_backward(x: Tensor, w: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    def loss(x: Tensor, w: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(x, w), labels.long())

    return _gradients(loss, x, w, by=x.new_ones(()))


CHUNK = 64


def _in_chunks(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Linear attention with a decay of exp(g), and with `beta` the delta rule."""
    wide = torch.promote_types(v.dtype, torch.float32)
    state, out = state.to(wide), []
    for start in range(0, len(v), CHUNK):
        queries, keys, values, logs = (
            x[start : start + CHUNK].transpose(0, 1).to(wide) for x in (q, k, v, g)
        )
        logs = logs.cumsum(1)[..., None]
        between = (logs - logs.mT).clamp(max=0).exp().tril()
        if beta is not None:
            rates = beta[start : start + CHUNK].T[..., None].to(wide)
            system, wanted = (
                rates * (keys @ keys.mT) * between,
                rates * (values - logs.exp() * (keys @ state)),
            )
            values = torch.linalg.solve_triangular(system, wanted, upper=False, unitriangular=True)
        out.append(logs.exp() * (queries @ state) + (queries @ keys.mT * between) @ values)
        state = logs[:, -1:].exp() * state + keys.mT @ ((logs[:, -1:] - logs).exp() * values)
    return state.to(v.dtype), torch.cat(out, 1).transpose(0, 1).to(v.dtype)


def mamba2_prefill(
    state: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor, a: Tensor
) -> tuple[Tensor, Tensor]:
    last, y = _in_chunks(state.mT, c[:, None], b[:, None], dt[..., None] * x, dt * a, None)
    return last.mT, y


def mamba2_decoding(
    state: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor, a: Tensor
) -> tuple[Tensor, Tensor]:
    state = torch.addcmul(
        (dt * a).exp()[..., None, None] * state, (dt[..., None] * x)[..., None], b[:, None, None]
    )
    return state, (state @ c[:, None, :, None])[..., 0]


def deltanet_prefill(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    return _in_chunks(state, q, k, v, g, beta)


def deltanet_decoding(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    state = g.exp()[..., None, None] * state
    update = beta[..., None, None] * (v[..., None, :] - k[..., None, :] @ state)
    state = torch.addcmul(state, k[..., None], update)
    return state, (q[..., None, :] @ state)[..., 0, :]


def expert_layer(x: Tensor, router: Tensor, gate_and_up: Tensor, down: Tensor) -> Tensor:
    """With fewer choices than experts, their matrices are gathered. Otherwise the tokens are sorted."""
    logits, chosen = functional.linear(x.float(), router.float()).topk(2)
    ids, weights = chosen.flatten(), logits.softmax(-1)
    if len(ids) < len(router):
        gate, up = (gate_and_up[ids] @ x.repeat_interleave(2, 0)[..., None]).chunk(2, dim=1)
        results = down[ids] @ (functional.silu(gate) * up)
    else:
        ids, order = ids.sort()
        ends = torch.searchsorted(ids, torch.arange(len(router), device=x.device), right=True, out_int32=True)
        gate, up = grouped_linear(x[order // 2], gate_and_up, ends).chunk(2, dim=-1)
        results = grouped_linear(functional.silu(gate) * up, down, ends)
        results = torch.empty_like(results).index_copy_(0, order, results)
    return (results.view(len(x), 2, -1) * weights[..., None]).sum(1).to(x.dtype)


def grouped_linear(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    return torch._grouped_mm(x, w.mT, ends)
