import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import small_programs

import pysuper
from pysuper import spec
from pysuper.cli import main
from pysuper.draw import diagram, drawing

HOSTILE = [
    '"]; evil [label="',
    "<script>alert(1)</script>",
    "&amp; &nope; ]]> \\N \\G \\",
    '</font></td><td><img src="x"/>',
    "重み */ #error",
]
X, W = spec((4, 8), "float32"), spec((8, 8), "float32")


def texts(picture):
    root = ElementTree.fromstring(picture.svg)
    return [each.text for each in root.iter("{http://www.w3.org/2000/svg}text")]


def titles(panel, style=None):
    return [box.title for box in panel.boxes.values() if style in (None, box.style)]


def arrows(panel):
    return {(panel.boxes[first].title, panel.boxes[second].title) for first, second in panel.arrows}


def test_a_program_reads_as_it_was_written():
    def softmax_of_product(x, w):
        s = x @ w.T
        e = np.exp(s - s.max(-1, keepdims=True))
        return (e / e.sum(-1, keepdims=True)).reshape(-1)

    (panel,) = pysuper.trace(softmax_of_product, X, W).diagram().panels
    assert titles(panel, "operator") == [
        "t0 = matmul(x, w.T)",
        "t1 = max(t0, dim 1)",
        "t2 = exp(t0 \N{MINUS SIGN} t1)",
        "t3 = sum(t2, dim 1)",
        "t4 = t2 / t3",
        "t5 = reshape(t4)",
    ]
    assert len(panel.arrows) == 10 and ("t5 = reshape(t4)", "out0") in arrows(panel)


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda x, y: x - (y - x), "x - (y - x)"),
        (lambda x, y: x - y - x, "x - y - x"),
        (lambda x, y: x / (x * y), "x / (x * y)"),
        (lambda x, y: -(x + y), "-(x + y)"),
        (lambda x, y: np.square(x - y), "(x - y)²"),
        (lambda x, y: np.where(x < y, x, -1), "where(x < y, x, -1)"),
    ],
)
def test_formulas_keep_their_meaning(function, formula):
    (title,) = titles(pysuper.trace(function, X, X).diagram().panels[0], "operator")
    assert title.replace("\N{MINUS SIGN}", "-").replace("\N{MIDDLE DOT}", "*") == f"t0 = {formula}"


@pytest.mark.parametrize(
    "function",
    [lambda x: x, lambda x: (x, x), lambda x: np.ones_like(x), lambda x: x[:0], lambda x: x[[1, 3, 0]].T],
)
def test_a_program_that_hardly_computes_is_drawn(function):
    assert "out0" in " ".join(texts(pysuper.trace(function, X).drawing()))


def test_a_result_shows_its_launches_tiles_and_memories():
    best = small_programs.best(small_programs.with_workspace)
    kernels, *blocks = best.diagram().panels
    assert titles(kernels, "kernel") == [launch.entry for launch in best.report.launches]
    assert titles(kernels, "output") == ["out0", "out1"] or titles(kernels, "output") == ["out1", "out0"]
    assert len(blocks) == sum(len(launch.programs) for launch in best.report.launches)
    words = " ".join(texts(best.drawing()))
    for word in ["grid", "imap", "omap", "tensor cores", "device memory", "shared memory", "modelled"]:
        assert word in words


def test_a_tile_is_shared_exactly_where_the_code_has_it_so():
    best = small_programs.best(small_programs.gated)
    source = best.executable.binaries[0].kernel.source
    panel = best.diagram().panels[1]
    for name in "xw":
        is_allocated = bool(re.search(rf"{name}_tile\w* = .*shared bytes", source))
        assert (f"{name} tile" in titles(panel, "shared")) == is_allocated
    assert titles(panel, "shared")


def test_a_saved_result_draws_the_same(tmp_path):
    best = small_programs.best(small_programs.gated)
    best.save(tmp_path / "best.pysuper")
    assert pysuper.load(tmp_path / "best.pysuper").drawing().dot == best.drawing().dot


def test_the_manuals_attention_has_two_launches_and_a_rescaled_loop(tmp_path):
    script = Path(__file__).parents[2] / "docs" / "attention.py"
    subprocess.run([sys.executable, script, tmp_path / "attention.dot"], check=True)
    dot = (tmp_path / "attention.dot").read_text()
    assert dot.count("Threadblock graph of") == 2
    assert all(
        word in dot for word in ["rescaled by", "[style=dashed]", "blocks along", "accumulator", "fmap"]
    )


def test_a_hand_written_graph_is_drawn_in_mirages_words():
    graph = pysuper.new_kernel_graph()
    x, w = graph.new_input((16, 256), name="x"), graph.new_input((256, 128), name="w")
    block = pysuper.new_threadblock_graph((2, 1, 1), (128, 1, 1), 4, 64)
    a, b = block.new_input(x, (-1, -1, -1), 1), block.new_input(w, (1, -1, -1), 0)
    total = block.forloop_accum(block.matmul(a, b))
    block.new_output(block.div(total, block.forloop_accum(a, "rms")), (1, -1, -1))
    graph.mark_output(graph.customized([x, w], block)[0])

    panel = graph.diagram().panels[1]
    assert [box.details[1:] for box in panel.boxes.values() if box.title == "w"] == [["imap x→1", "fmap 0"]]
    assert [box.group is None for box in panel.boxes.values() if "div" in box.title] == [True]
    assert len(titles(panel, "accumulator")) == 2
    assert {"forloop_range 4", "acc=rms", "omap x→1"} <= set(texts(graph.drawing()))
    assert len(titles(graph.frozen().diagram().panels[1], "accumulator")) == 2


def test_a_composite_is_one_box_with_a_panel_of_its_own():
    def layer(x, w):
        return np.maximum(x @ w, 0)

    graph = pysuper.trace(lambda x, w: pysuper.ops.softmax(layer(layer(x, w), w)), X, W)
    outer, inner = pysuper.merge_composite(graph, {"lib.layer": layer}).diagram().panels
    assert titles(outer, "composite") == ["lib.layer"] * 2 and "matmul" not in str(titles(outer))
    assert {box.group.title for box in outer.boxes.values() if box.style == "operator"} == {"softmax"}
    assert "t0 = matmul(in0, in1)" in titles(inner)


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        (("a title", "v1.5"), ["v1.5.dot", "v1.5.png", "v1.5.svg"]),
        (("in here/g",), ["in here/g.dot", "in here/g.png", "in here/g.svg"]),
        ((Path("g.PDF"),), ["g.PDF"]),
        ((), []),
    ],
)
def test_the_files(arguments, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    graph = pysuper.trace(np.exp, X)
    picture = graph.visualize(*arguments)
    assert sorted(str(each) for each in Path().rglob("*") if each.is_file()) == files
    starts = {"dot": b"digraph", "png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}
    assert all(Path(each).read_bytes().startswith(starts[each[-3:].lower()]) for each in files)
    assert texts(picture)[0] == (arguments[0] if len(arguments) == 2 else graph.name)
    assert "<svg" in picture._repr_svg_() and "<svg" in graph._repr_svg_()


@pytest.mark.parametrize("file_name", ["", ".", 3])
def test_a_bad_file_name_is_refused(file_name):
    with pytest.raises(pysuper.Error, match="name of a file"):
        pysuper.trace(np.exp, X).visualize("title", file_name)


def test_without_the_extra_there_is_dot(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "find_spec", lambda name: None)
    graph = pysuper.trace(np.exp, X)
    with pytest.raises(pysuper.Error, match=r"\[draw\]"):
        graph.visualize(tmp_path / "g.svg")
    with pytest.warns(UserWarning, match=r"only .*g\.dot is written.*\[draw\]"):
        graph.visualize(tmp_path / "g")
    assert [each.name for each in tmp_path.iterdir()] == ["g.dot"] and graph._repr_svg_() is None


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(name):
    graph = pysuper.new_kernel_graph()
    graph.mark_output(graph.exp(graph.new_input((4, 8), name=name)))
    for each in graph, graph.frozen():
        picture = each.drawing(name)
        assert texts(picture).count(name) == 2
        assert picture.svg.count('class="node"') == 3


def test_a_name_that_cannot_be_printed_is_marked():
    assert texts(pysuper.trace(np.exp, X).drawing("a\0\n\udc80"))[0] == "a" + "\ufffd" * 3


@pytest.mark.parametrize(("has_long_arrows", "drawn"), [(False, diagram.MOST_BOXES), (True, 45)])
def test_a_large_graph_says_what_it_leaves_out(has_long_arrows, drawn):
    def deep(x):
        y = x
        for _ in range(298):
            y = y @ (x if has_long_arrows else y)
        return y

    assert f"{300 - drawn} more boxes are not drawn" in texts(pysuper.trace(deep, W).drawing())


def test_the_show_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text("def twice(x):\n    return 2 * x\n")
    replace(pysuper.trace(np.exp, X), name="../up").save("graph.json")
    small_programs.best(small_programs.gated).save("best.pysuper")
    assert main(["show", "model.py:twice", "--input", "x=float16[4]"]) == 0
    assert main(["show", "graph.json"]) == 0
    assert main(["show", "best.pysuper", "--out", "best.svg", "--name", "Mine"]) == 0
    assert {each.name for each in tmp_path.glob("*.svg")} == {"twice.svg", "up.svg", "best.svg"}
    assert "Mine" in Path("best.svg").read_text()
    assert main(["show", "missing.json"]) == 2 and "cannot read" in capsys.readouterr().err


def test_run_time_sizes_and_outputs_in_place_are_shown():
    def add(x, total):
        total += x
        return total

    rows = spec((pysuper.Dim("tokens", 1, 64), 32), "float32")
    best = pysuper.superoptimize(add, rows, pysuper.in_place(rows), target="a100", measure=False)
    panel = best.diagram().panels[0]
    assert titles(panel, "output") == ["total"] and set(titles(panel, "device")) <= {"x", "tokens"}
    assert ("add_0", "total") in arrows(panel)
    kernels = titles(panel, "kernel")
    assert len(set(kernels)) == len(kernels) == len(best.executable.launches)
    assert any(each.startswith("tokens") and "32" in each for each in texts(best.drawing()))


def test_a_scan_is_drawn_with_its_state_and_its_next_value(tmp_path):
    def totals(x):
        return pysuper.scan(lambda h, row: (np.tanh(h + row), h), x[0], x, reverse=True)[1]

    graph = pysuper.trace(totals, spec((300, 64), "float32"))
    graph.visualize(str(tmp_path / "graph.dot"))
    pysuper.superoptimize(graph, target="a100").visualize(str(tmp_path / "result.dot"))
    assert all(word in (tmp_path / "graph.dot").read_text() for word in ["scan(", "becomes", "in reverse"])
    words = ["a scan in reverse", "steps to a tile", "state(", "then v"]
    assert all(word in (tmp_path / "result.dot").read_text() for word in words)
