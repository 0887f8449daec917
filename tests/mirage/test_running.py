"""Hand-written graphs mean what the manual says, and compile to the kernels that were written."""

import numpy as np
import pytest
from mirage import by_the_book, scripts
from mirage.scripts import SCRIPTS, WHOLE, arrays_for, block, built

import pysuper as mi


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")


def assert_close(outputs, wanted):
    for got, want in zip(outputs, wanted, strict=True):
        tolerance = {"float64": 1e-12, "float32": 1e-5, "float16": 3e-3, "bfloat16": 2e-2}[got.dtype.name]
        assert got.shape == want.shape
        assert np.linalg.norm(got.astype(np.float64) - want) <= tolerance * np.linalg.norm(want)


def attention(q, k, v):
    weights = np.exp(q @ k - (q @ k).max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_graph_evaluates_and_runs_by_the_book(script):
    graph = built(script)
    arrays = arrays_for(graph)
    wanted, evaluated = by_the_book.run(graph, arrays), graph.evaluate(*arrays)
    assert_close(evaluated if len(wanted) > 1 else [evaluated], wanted)
    assert_close(graph(inputs=arrays), wanted)

    assert not graph.report.rejections
    launched = [
        (each.grid[0], each.block[0]) for each in graph.report.launches if "by hand" in str(each.steps)
    ]
    assert launched == [
        (np.prod(list(each.grid_dim.values())), each.threads) for each in graph.threadblock_graphs
    ]


def test_products_written_by_hand_use_the_tensor_cores():
    graph = built(scripts.normed_linear)
    assert graph.simulate(*arrays_for(graph))[1][0].tensor_flops >= 2 * 3 * 256 * 96


@pytest.mark.parametrize("script", [scripts.split_attention, scripts.online_attention])
def test_a_tiling_is_shown_equal_to_its_function(script):
    assert mi.equivalent(built(script), attention)
    assert mi.equivalent(built(script), lambda q, k, v: attention(q, k, v[:, ::-1])).status == "different"


def test_online_softmax_survives_scores_that_overflow_float16():
    graph = built(scripts.split_attention)
    arrays = arrays_for(graph, scale=1.5)
    assert not np.isfinite(graph(inputs=arrays)[0]).all()
    assert_close(graph(inputs=arrays, enable_online_softmax=True), by_the_book.run(graph, arrays))


def test_a_running_max_survives_a_tile_of_minus_infinity():
    graph, tb = mi.new_kernel_graph(), block(trips=2)
    x = graph.new_input((2, 8), dtype=mi.float32)
    tile = tb.new_input(x, WHOLE, 1)
    peak, step = tb.reduction_max(tile, 1)
    tb.new_output(tb.forloop_accum_rescale(tb.exp(tb.sub(tile, peak)), tb.exp(step), "sum"), WHOLE)
    values = np.float32([[-np.inf] * 4 + [-500] * 4, [0] * 8])
    assert graph(inputs=[values], outputs=graph.customized([x], tb))[0].tolist() == [[4], [8]]


def test_a_kernel_that_cannot_be_generated_is_searched_for_and_reported():
    graph, tb = mi.new_kernel_graph(), block()
    a, b = graph.new_input((16, 2048)), graph.new_input((2048, 64))
    tb.new_output(tb.forloop_accum(tb.matmul(tb.new_input(a, WHOLE, -1), tb.new_input(b, WHOLE, -1))), WHOLE)
    arrays = arrays_for(graph)
    assert_close(graph(inputs=arrays, outputs=graph.customized([a, b], tb)), by_the_book.run(graph, arrays))
    assert "shared memory" in graph.report.rejections[0].reason


@pytest.mark.parametrize("script", [scripts.normed_linear, scripts.kernel_operators])
def test_superoptimize_gives_a_new_graph_that_can_be_read(script):
    graph = built(script)
    best = graph.superoptimize(config="mlp", previous_checkpoint="none.json", warmup_iters=2, franges=[4])
    arrays = arrays_for(graph)
    assert isinstance(best, mi.KNGraph) and not graph.valid_kernels() and best.valid_kernels()
    assert_close(best(inputs=tuple(arrays), stream=None, profiling=False), by_the_book.run(graph, arrays))
    assert graph.superoptimize().result is best.result
    assert [each["op_type"] for each in best.cygraph.get_graph_structure()].count("kn_customized_op") == len(
        best.threadblock_graphs
    )


def test_a_result_of_the_search_exposes_its_threadblock_graphs(tmp_path):
    x, w = np.ones((512, 1024), np.float16), np.ones((1024, 1024), np.float16)
    mi.superoptimize(lambda x, w: np.tanh(x @ w), x, w).save(tmp_path / "best.pysuper")
    best = mi.load(tmp_path / "best.pysuper")
    found, launch = best.threadblock_graphs[0].cygraph, best.report.launches[0]
    assert isinstance(found, mi.CyTBGraph) and found.forloop_range > 1
    assert found.grid_dim == {"x": launch.grid[0], "y": 1, "z": 1}
    assert found.block_dim == {"x": launch.block[0], "y": 1, "z": 1}
    (product,) = (each for each in found.operators if "matmul" in each.op_type)
    assert all(isinstance(each, mi.STensor) for each in product.get_input_stensors())
    assert {each.dtensor.name: each.forloop_dim for each in found.having("new_input")} == {"x": 1, "w": 0}
    with pytest.raises(mi.Error, match="cannot be changed"):
        found.exp(product.outputs[0])


@pytest.mark.parametrize("strides", [(1, 3), (128, 1)])
@pytest.mark.parametrize("by_hand", [True, False])
def test_an_output_has_the_strides_that_were_asked_for(strides, by_hand):
    graph = mi.new_kernel_graph()
    (output,) = scripts.normed_linear(graph)
    graph.mark_output(output, strides)
    arrays = arrays_for(graph)
    outputs = (graph if by_hand else graph.superoptimize())(inputs=arrays)
    assert outputs[0].strides == (2 * strides[0], 2 * strides[1])
    assert_close(outputs, by_the_book.run(graph, arrays))


class TestArguments:
    graph = built(scripts.normed_linear)
    x, w = arrays_for(graph)

    def test_contiguous_arrays_of_other_shapes_are_read_as_memory(self):
        assert_close(
            self.graph(inputs=[self.x.reshape(1, 3, 256), self.w.T]),
            by_the_book.run(self.graph, [self.x, self.w]),
        )
        with pytest.raises(mi.Error, match="has shape"):
            self.graph.result(self.x.reshape(1, 3, 256), self.w)

    def test_another_layout_is_copied_with_a_warning(self):
        with pytest.warns(UserWarning, match="input1 has strides"):
            outputs = self.graph(inputs=[self.x, self.w.copy("C")])
        assert_close(outputs, by_the_book.run(self.graph, [self.x, self.w]))

    @pytest.mark.parametrize(
        ("inputs", "named"),
        [
            ([x], "takes 2"),
            ([x, w, w], "takes 2"),
            ([x[:2], w], "has shape"),
            ([x.astype("f4"), w], "float32"),
            (x, "list"),
        ],
    )
    def test_what_does_not_fit_is_refused(self, inputs, named):
        with pytest.raises(mi.Error, match=named):
            self.graph(inputs=inputs)


def test_torch_tensors_and_8_bit_floats():
    torch = pytest.importorskip("torch")
    graph = mi.new_kernel_graph()
    graph.mark_output(graph.matmul(*(graph.new_input((16, 16), dtype=mi.float8) for _ in "ab")))
    a = torch.eye(16).mul(3).to(mi.convert_dtype_to_torch_type(mi.float8))
    (got,) = graph(inputs=[a.reshape(-1), a])
    assert got.dtype == a.dtype and torch.equal(got.float(), 9 * torch.eye(16))


def test_generate_cuda_program():
    graph = built(scripts.split_attention)
    strides = [graph.cygraph.get_input_dtensor_layout(each) for each in graph.cygraph.get_input_dtensors()]
    program = mi.generate_cuda_program(graph.cygraph, target_cc=86, input_strides=strides)
    assert "int execute_mugraph(" in program["code"] and '#include "' not in program["code"]
    assert program["buf_size"] >= 2 * 32 * 68 * 4 and program["max_smem_size"] > 0
    assert program["output_directives"] == [
        {"alloc_size": 1024, "shape": [2, 32, 16], "strides": [512, 16, 1]}
    ]
    with pytest.raises(mi.Error, match="new_input gave"):
        mi.generate_cuda_program(graph.cygraph, target_cc=86, input_strides=[(1, 2, 64), *strides[1:]])
