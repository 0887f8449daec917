"""What the builder accepts, what it says of the rest, and its files."""

import json
from pathlib import Path

import numpy as np
import pytest
from mirage.scripts import SCRIPTS, WHOLE, block, built, normed_linear

import pysuper as mi


def test_a_threadblock_graph_can_be_read():
    graph = mi.new_kernel_graph()
    x = graph.new_input(dims=(8, 96), dtype=mi.bfloat16)
    tb = mi.new_threadblock_graph(
        grid_dim=(4, 2, 1), block_dim=(64, 2, 1), forloop_range=3, reduction_dimx=64
    )
    tile = tb.new_input(dtensor=x, input_map=(1, 0, -1), forloop_dim=1)
    tb.new_output(stensor=tb.forloop_accum(tile, "rms"), output_map=(1, 0, -1))
    (y,) = graph.customized([x], tb)
    assert isinstance(tile, mi.STensor) and (tile.num_dims, tile.dim(0), tile.dim(1)) == (2, 4, 8)
    assert isinstance(y, mi.DTensor) and (y.dim(0), y.dim(1), y.dtype) == (8, 4, mi.dtype("bf16"))
    assert (tb.cygraph.grid_dim, tb.cygraph.block_dim) == (
        {"x": 4, "y": 2, "z": 1},
        {"x": 64, "y": 2, "z": 1},
    )
    assert tb.cygraph.forloop_range == 3 and mi.TBGraph(tb.cygraph).operators == tb.operators
    assert [each.op_type for each in tb.operators] == [
        "tb_input_op",
        "tb_forloop_accum_red_ld_rms_op",
        "tb_output_op",
    ]
    tb.new_output(tb.forloop_accum(tile), (1, 0, -1))
    assert len(graph.threadblock_graphs[0].operators) == 3


def test_a_graph_is_a_graph_that_follows_its_changes():
    graph = mi.new_kernel_graph()
    x = graph.new_input((4,), name="x")
    graph.mark_output(graph.exp(x))
    assert isinstance(graph, mi.Graph) and mi.equivalent(graph, np.exp)
    before = graph.get_owner_independent_hash()
    graph.mark_output(graph.cygraph.square(input=x))
    assert mi.equivalent(graph, lambda x: (np.exp(x), x * x)) and graph.get_owner_independent_hash() != before


def mistakes():
    graph, tb = mi.new_kernel_graph(), block((2, 1, 1), 4, dimx=5)
    x, w = graph.new_input((8, 64), name="x"), graph.new_input((30, 6), name="w")
    tile = tb.new_input(x, (0, -1, -1), 1)
    total = tb.forloop_accum(tile)
    return {
        r"grid axis y \(4 blocks\) does not divide dimension 1 of w": lambda: block((1, 4, 1)).new_input(
            w, (-1, 1, -1), -1
        ),
        r"loop \(forloop_range 4\) does not divide dimension 0 of w.*15": lambda: tb.new_input(
            w, (0, -1, -1), 0
        ),
        "grid axis x .* dimension 2, which x": lambda: tb.new_input(x, (2, -1, -1), -1),
        "three entries": lambda: tb.new_input(x, (0, -1), -1),
        "path from x to exp.* no accumulator over the loop axis": lambda: tb.new_output(
            tb.exp(tile), (0, -1, -1)
        ),
        "x_tile .* has none": lambda: tb.add(total, tile),
        "crosses the loop axis once": lambda: tb.forloop_accum(total),
        "differs along grid axis x": lambda: tb.new_output(total, WHOLE),
        "acc must be one of": lambda: tb.forloop_accum(tile, "max"),
        "dimension 1 of x_tile.* reduction_dimx, 5": lambda: tb.forloop_accum(tile, "sum_todimx"),
        "takes STensors, not DTensor": lambda: tb.exp(x),
        "another graph": lambda: mi.new_kernel_graph().exp(x),
        "64 columns, but w .* 30 rows": lambda: graph.matmul(x, w),
        "differ in dimension 0": lambda: graph.add(x, w),
        "no dimension 2": lambda: graph.reduction(x, 2),
        "trailing dimensions": lambda: graph.rms_norm(x, (8,)),
        "takes floats": lambda: graph.exp(graph.new_input((2,), dtype=mi.int8)),
        "float64 is not supported": lambda: graph.new_input((2,), dtype=mi.float64),
        r"threadblock graph reads \[x": lambda: graph.customized([w], tb),
        "writes nothing": lambda: graph.customized([x], tb),
        "overlap": lambda: graph.mark_output(x, (1, 1)),
        "call mark_output": lambda: graph(inputs=[]),
        "at most 1024": lambda: block(threads=2048),
        "forloop_range must be at least 1": lambda: block(trips=0),
        "CUDA only": lambda: graph.superoptimize(backend="triton"),
        "no option confg": lambda: graph.superoptimize(confg="mlp"),
    }


@pytest.mark.parametrize("message", mistakes())
def test_a_mistake_is_named(message):
    with pytest.raises(mi.Error, match=message):
        mistakes()[message]()


@pytest.mark.parametrize("script", SCRIPTS)
def test_both_kinds_of_file_keep_the_graph_and_its_kernels(script, tmp_path):
    graph, again = built(script), mi.new_kernel_graph()
    graph.to_json(tmp_path / "mirage.json")
    again.from_json(tmp_path / "mirage.json")
    graph.save(tmp_path / "own.json")
    assert again.to_json() == mi.load(tmp_path / "own.json").to_json() == graph.to_json()


def test_a_stored_file_with_the_older_names_and_no_marked_output():
    graph = mi.new_kernel_graph()
    graph.from_json(Path(__file__).parent / "older_names.json")
    assert mi.equivalent(graph, built(normed_linear))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tb_div_op", "tb_fly_op", r"\[2\]\.bgraph\.operators\[5\]: unknown op_type 'tb_fly_op'"),
        ('"forloop_range": 4', '"forloop_range": 3', r"operators\[0\]: new_input: the loop"),
        ('"forloop_range": 4', '"forloop_range": 2', "but the file says"),
        ('"input_map"', '"map"', "key 'input_map' is missing"),
        ('"data_type": 940', '"data_type": 7', "data_type 7"),
        ("[{", "[[], [], {", "checkpoint of"),
        ("[{", "{", "not valid JSON"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(old, new, message, tmp_path):
    graph = built(normed_linear)
    before = graph.to_json()
    (tmp_path / "bad.json").write_text(json.dumps(graph.get_graph_structure()).replace(old, new))
    with pytest.raises(mi.Error, match=message):
        graph.from_json(tmp_path / "bad.json")
    assert graph.to_json() == before
