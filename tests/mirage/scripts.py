"""Graphs as a user of Mirage writes them. Each function builds on an empty graph and returns its outputs."""

import numpy as np

import pysuper as mi

WHOLE = (-1, -1, -1)


def block(grid=(1, 1, 1), trips=1, dimx=16, threads=128):
    return mi.new_threadblock_graph(grid, (threads, 1, 1), trips, dimx)


def built(script):
    graph = mi.new_kernel_graph()
    for output in script(graph):
        graph.mark_output(output)
    return graph


def arrays_for(graph, scale=0.5):
    """Laid out as they were declared."""
    rng, arrays = np.random.default_rng(0), []
    for tensor in graph.get_input_dtensors():
        shape, strides = graph.get_input_dtensor_shape_and_stride(tensor)
        values = (rng.standard_normal(np.prod(shape)) * scale).astype(tensor.dtype.numpy_name)
        arrays.append(
            np.ndarray(
                shape, values.dtype, values.view(np.uint8), 0, [each * values.itemsize for each in strides]
            )
        )
    return arrays


def normed_linear(graph):
    x, w = graph.new_input((3, 256)), graph.new_input((256, 96), strides=(1, 256))
    tb = block((4, 1, 1), 4)
    tx, tw = tb.new_input(x, WHOLE, 1), tb.new_input(w, (1, -1, -1), 0)
    tb.new_output(tb.div(tb.forloop_accum(tb.matmul(tx, tw)), tb.forloop_accum(tx, "rms")), (1, -1, -1))
    return graph.customized([x, w], tb)


def gated_then_plain(graph):
    x, gate, up, down = (
        graph.new_input(shape, dtype=mi.bfloat16) for shape in [(8, 128), (128, 64), (128, 64), (64, 32)]
    )
    tb = block((2, 1, 1), 2)
    tx, tg, tu = (
        tb.new_input(x, WHOLE, 1),
        tb.new_input(gate, (1, -1, -1), 0),
        tb.new_input(up, (1, -1, -1), 0),
    )
    tb.new_output(
        tb.mul(tb.silu(tb.forloop_accum(tb.matmul(tx, tg))), tb.forloop_accum(tb.matmul(tx, tu))), (1, -1, -1)
    )
    (hidden,) = graph.customized([x, gate, up], tb)
    return graph.matmul(hidden, down), hidden


def _attention_tiles(graph, splits):
    tensors = [graph.new_input(shape) for shape in [(2, 32, 16), (2, 16, 256), (2, 256, 16)]]
    tb = block((2, splits, 2), 2)
    maps = [((0, -1, 1), -1), ((0, 2, -1), 2), ((0, 1, -1), 1)]
    q, k, v = (tb.new_input(tensor, *each) for tensor, each in zip(tensors, maps, strict=True))
    return tensors, tb, tb.matmul(q, k), v


def split_attention(graph):
    tensors, tb, scores, v = _attention_tiles(graph, 4)
    weights = tb.exp(scores)
    tb.new_output(tb.forloop_accum(tb.matmul(weights, v)), (0, 2, 1))
    tb.new_output(tb.forloop_accum(weights, "sum"), (0, 2, 1))
    partials = graph.customized(tensors, tb)
    tb = block((2, 4, 1))
    sums, totals = (tb.new_input(each, (0, 1, -1), -1) for each in partials)
    tb.new_output(tb.div(tb.forloop_accum(sums, "sum_todimx"), tb.forloop_accum(totals, "sum")), (0, 1, -1))
    return graph.customized(partials, tb)


def online_attention(graph):
    tensors, tb, scores, v = _attention_tiles(graph, 4)
    peak, step = tb.reduction_max(scores, dim=2)
    weights = tb.exp(tb.sub(scores, peak))
    tb.new_output(tb.forloop_accum_rescale(tb.matmul(weights, v), tb.exp(step)), (0, 2, 1))
    tb.new_output(tb.forloop_accum_rescale(weights, tb.exp(step), "sum"), (0, 2, 1))
    tb.new_output(tb.forloop_accum_max(peak), (0, 2, 1))
    partials = graph.customized(tensors, tb)
    tb = block((2, 2, 1), 4)
    sums, totals, peaks = (tb.new_input(each, (0, 1, -1), 2) for each in partials)
    peak, step = tb.reduction_max(peaks, 2)
    share, rescale = tb.exp(tb.sub(peaks, peak)), tb.exp(step)
    top, bottom = (tb.forloop_accum_rescale(tb.mul(each, share), rescale) for each in (sums, totals))
    tb.new_output(tb.div(top, bottom), (0, 1, -1))
    return graph.customized(partials, tb)


def adapter_by_concat(graph):
    tensors = x, w, a, b = [graph.new_input(shape) for shape in [(16, 64), (64, 64), (64, 16), (16, 64)]]
    tb = block((2, 1, 1), 2)
    tx, tw = tb.new_input(x, WHOLE, 1), tb.new_input(w, (1, -1, -1), 0)
    ta, tb_ = tb.new_input(a, WHOLE, 0), tb.new_input(b, (1, -1, -1), -1)
    tb.new_output(
        tb.forloop_accum(tb.matmul(tb.concat(tx, tb.matmul(tx, ta), 1), tb.concat(tw, tb_, 0))), (1, -1, -1)
    )
    return graph.customized(tensors, tb)


def every_other_block_operator(graph):
    x, row = graph.new_input((12, 60), dtype=mi.float32), graph.new_input((1, 20), dtype=mi.float16)
    tb = block((2, 3, 1), 3, dimx=5, threads=96)
    tx, same = tb.new_input(x, (0, 0, -1), 1), tb.new_input(row, WHOLE, -1)
    mixed = tb.clamp(tb.add(tb.gelu(tx), tb.mul_scalar(same, 0.3)), -0.2, 0.9)
    tb.new_output(tb.forloop_accum(tb.rms_norm(mixed), "mean"), (0, 0, -1))
    tb.new_output(tb.forloop_accum_max(tb.sqrt(tb.square(tb.relu(tx)))), (0, 1, -1), forloop_dim=0)
    tb.new_output(tb.reduction(tb.forloop_accum(tx, "sum_todimx"), 0), (1, 0, -1))
    tb.new_output(tb.forloop_accum(same), WHOLE)
    tb.new_output(tb.reduction_max(tb.forloop_accum(tx), 0)[0], (0, 0, -1))
    return graph.customized([x, row], tb)


def a_tile_times_itself(graph):
    x, unused = graph.new_input((32, 16)), graph.new_input((4, 4))
    scaled = graph.reduction(x, 1)
    tb = block((2, 1, 1), threads=32)
    tx, again, factor, spare = (
        *(tb.new_input(each, (0, -1, -1), -1) for each in (x, x, scaled)),
        tb.new_input(unused, WHOLE, -1),
    )
    total = tb.forloop_accum(tb.mul(tb.matmul(tx, again), factor))
    tb.new_output(tb.forloop_accum(spare), WHOLE)
    tb.new_output(tb.matmul(total, total), (0, -1, -1))
    _, result = graph.customized([x, x, scaled, unused], tb)
    return result, result, x


def kernel_operators(graph):
    x, y, w = graph.new_input((2, 5, 24)), graph.new_input((2, 1, 24)), graph.new_input((2, 24, 8))
    positive = graph.exp(graph.clamp(graph.add(x, y), -1, 1))
    powered = graph.div(graph.pow(positive, y), graph.sqrt(graph.reduction(graph.square(positive), 1)))
    return graph.matmul(graph.rms_norm(graph.gelu(powered), (5, 24)), w), graph.mul(
        graph.relu(x), graph.silu(y)
    )


SCRIPTS = [
    normed_linear, gated_then_plain, split_attention, online_attention, adapter_by_concat,
    every_other_block_operator, a_tile_times_itself, kernel_operators,
]  # fmt: skip
