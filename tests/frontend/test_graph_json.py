"""The graph file. `format_1.json` stands for the files that users have saved: never regenerate it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import pysuper
from pysuper.formats.graph_json import REQUIRED
from pysuper.frontend.dynamic.padding import padded
from pysuper.ir.specs import Spec
from tests.frontend.checks import kinds_in, traced

STORED = Path(__file__).with_name("format_1.json")
DOCS = Path(__file__).parents[2] / "docs"


def assert_is_the_stored_graph(graph):
    x = np.array([[1, 0, 0, 2], [0, 1, 1, 0]], np.float16)
    table = np.arange(20, dtype=np.float16).reshape(5, 4)
    peaks, values = graph.evaluate(x, table, np.array([1, -1, 0], np.int32))
    assert peaks.tolist() == [9, 5.5]
    assert values.tolist() == [[9, 0], [0, 5.5], [-105, 0]]


def test_a_file_of_format_1_still_loads():
    graph = pysuper.load(STORED)
    assert_is_the_stored_graph(graph)
    assert set(kinds_in(graph)) == set(REQUIRED) - {
        "update",
        "size",
        "sort",
        "argsort",
        "scatter",
        "state",
        "slice",
        "scan",
        "last",
    }
    assert graph.name == "masked_lookup"
    assert graph.inputs["x"] == Spec((2, 4), "float16", (1, 2), 16)
    assert graph.inputs["rows"].alignment == 4
    assert [each.dtype for each in graph.outputs] == ["float32", "float16"]


def test_saving_and_loading_change_nothing(tmp_path):
    graph = traced(lambda x, j: (x * 0.1 + np.where(x > 0, np.nan, -0.0), j.astype(np.uint64) + (2**64 - 1)))
    graph.save(tmp_path / "graph.json")
    assert pysuper.load(str(tmp_path / "graph.json")).to_json() == graph.to_json()


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent="\t").encode(),
        lambda text: json.dumps(json.loads(text, parse_int=float)).encode(),
    ],
    ids=["windows", "utf-16", "sorted keys", "integers as floats"],
)
def test_a_file_that_another_tool_wrote_again(rewrite, tmp_path):
    (tmp_path / "graph.json").write_bytes(rewrite(STORED.read_text()))
    assert_is_the_stored_graph(pysuper.load(tmp_path / "graph.json"))


def test_the_manuals_examples(tmp_path):
    example, with_a_dim = re.findall(r"```json\n(.*?)```", (DOCS / "graph-format.md").read_text(), re.DOTALL)
    (tmp_path / "graph.json").write_text(example)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert pysuper.load(tmp_path / "graph.json").evaluate(x).tolist() == [[-1, 0, 1]] * 2
    assert pysuper.Graph.from_json(with_a_dim).evaluate(x).tolist() == (x[::-1] / 2).tolist()


def load_text(text, folder):
    (folder / "graph.json").write_bytes(text if isinstance(text, bytes) else text.encode())
    return pysuper.load(folder / "graph.json")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 3', "format: this version of pysuper reads formats 1 and 2, not 3"),
        ('"format": 1,', "", "key 'format' is missing"),
        ('"format": 1,', '"format": 1,,', "line 2, column 15"),
        ('"format": 1', '"format": 1, "format": 1', "key 'format' occurs twice"),
        ('"returns_tuple": true', '"returns_tuple": false', "returns_tuple: expected true"),
        ('"outputs": [', '"outputs": [99, ', "outputs[0]: expected the id of an earlier node, not 99"),
        ('"strides"', '"stride"', "nodes[0]: unknown key 'stride'; did you mean 'strides'?"),
        ('"strides": [1, 2]', '"strides": [1]', "nodes[0].strides: strides (1,) do not fit"),
        ('"float16"', '"float64"', "nodes[0].dtype: float64 is not supported; use float32"),
        ("[2, 4]", '[2, "4"]', 'nodes[0].shape[1]: expected an integer, not "4"'),
        ('"id": 1,', '"id": 0,', "nodes[1].id: expected an id that no earlier node has"),
        ('"name": "table"', '"name": "x"', "nodes[1].name: expected a name that no earlier input has"),
        ('"alignment": 4', '"alignment": 3', "nodes[2]: input rows: alignment 3"),
        ('"kind": "gather"', '"kind": "gathr"', ".kind: unknown value 'gathr'; did you mean 'gather'?"),
        ('"op": "max"', '"op": "sub"', ".op: unknown value 'sub'"),
        ('"dims": [1]', '"dims": [2]', "cannot reduce dimensions"),
        ('"a1 - 1"', '"a1 * a0"', ".index[1]: expected integers and axes (a0, a1)"),
        ('"a1 - 1"', '"a1 // 0"', ".index[1]: an index cannot be divided by 0"),
        ('"data": "', '"data": "AAAA', ".data: expected 6 bytes for float16[3], not 9"),
        ('"-inf"', '"low"', '.scalar: expected a number, "inf"'),
        ('"float32", "shape": [2]', '"float32", "shape": [3]', ".shape: expected [2], from the operands"),
    ],
)
def test_an_error_names_the_file_and_the_key(old, new, message, tmp_path):
    with pytest.raises(pysuper.Error, match=r"graph\.json: .*" + re.escape(message)):
        load_text(STORED.read_text().replace(old, new, 1), tmp_path)


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000, b"\x93NUMPY\xff\xfe"], ids=len)
def test_a_file_that_is_no_graph(text, tmp_path):
    with pytest.raises(pysuper.Error, match=r"not valid JSON|expected an object|nest deeper"):
        load_text(text, tmp_path)


def test_a_missing_file(tmp_path):
    with pytest.raises(pysuper.Error, match=r"cannot read .*absent\.json"):
        pysuper.load(tmp_path / "absent.json")


def test_no_value_under_any_key_raises_anything_else(tmp_path):
    document = json.loads(STORED.read_text())
    one_of_each_kind = {node["kind"]: node for node in document["nodes"]}
    refused = 0
    for holder in [document, *one_of_each_kind.values()]:
        for key, good in list(holder.items()):
            for holder[key] in [None, -1, 2**70, "\ud800", [], [-1], [[70]], {}]:
                try:
                    load_text(json.dumps(document), tmp_path)
                except pysuper.Error:
                    refused += 1
            holder[key] = good
    assert refused > 400


def test_no_value_under_any_key_of_a_graph_with_dims_raises_anything_else():
    def function(total, x):
        total[: len(x)] = x[::-1] / len(x) if len(x) > 2 else x
        return total, x[np.arange(len(x)) // 2].sum(0)

    rows = pysuper.spec((pysuper.Dim("n", 1, 8), 3), "float32")
    graph = pysuper.trace(function, pysuper.in_place(pysuper.spec((40, 3), "float32")), rows)
    document, refused = json.loads(graph.to_json()), 0
    case = document["cases"][-1]
    junk = [None, -1, "n", [], ["n"], ["n * n", "-n"], ["a0 * a1", "min(a0, n)"], ["a0 // (n - 4)", "n"]]
    for holder in [document, case, case["dims"][0], *{node["kind"]: node for node in case["nodes"]}.values()]:
        for key, good in list(holder.items()):
            for holder[key] in junk:
                try:
                    loaded = pysuper.Graph.from_json(json.dumps(document))
                    loaded.evaluate(np.ones((40, 3)), np.ones((4, 3)))
                    padded(loaded.cases[-1])
                except pysuper.Error:
                    refused += 1
            holder[key] = good
    assert refused > 400
