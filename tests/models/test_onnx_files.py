"""ONNX files as they come: symbolic, unsorted, in pieces, old or broken."""

import numpy as np
import pytest

import pysuper
from pysuper.cli import main

onnx = pytest.importorskip("onnx")

X = np.arange(6, dtype=np.float32).reshape(2, 3)
AFFINE = """(float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {1, 0, 0, 1, 2, 2}> {
    p = MatMul(x, w)  y = Relu(p)}"""
AFFINE_OF_X = [[4, 5], [13, 14]]


def parsed(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> model {text}')


@pytest.fixture
def load(tmp_path):
    def load(model, sizes=None):
        onnx.save(parsed(model) if isinstance(model, str) else model, tmp_path / "model.onnx")
        return pysuper.load(tmp_path / "model.onnx", sizes)

    return load


@pytest.mark.parametrize("opset", [11, 13, 18, 23])
@pytest.mark.parametrize("sizes", [{"batch": 2}, {"x": (2, 3)}], ids=str)
def test_a_symbolic_dimension(opset, sizes, load):
    assert load(parsed(AFFINE, opset), sizes).evaluate(X).tolist() == AFFINE_OF_X


def test_unsorted_nodes_and_an_initializer_among_the_inputs(load):
    model = parsed(AFFINE)
    model.graph.node.reverse()
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3, 2]))
    assert load(model, {"batch": 2}).evaluate(X).tolist() == AFFINE_OF_X


def test_shape_arithmetic_is_folded(load):
    graph = load("""(float[2, 3] x) => (float[3, 2] y) {
        shape = Shape(x)  order = Constant<value_ints = [1, 0]>()  turned = Gather(shape, order)
        y = Reshape(x, turned)}""")
    assert (len(graph.kn), graph.evaluate(X).tolist()) == (2, X.reshape(3, 2).tolist())


@pytest.mark.parametrize("second_row", [0, -np.inf])
def test_a_guarded_softmax_fuses_and_keeps_its_zeros(second_row, load):
    model = parsed("""(float[2, 3] x) => (float[2, 3] y) <float zero = {0}> {
        t = Transpose(x)  s = MatMul(x, t)  m = Add(s, mask)  p = Softmax(m)
        bad = IsNaN(p)  q = Where(bad, zero, p)  y = MatMul(q, x)}""")
    mask = np.array([[0, -np.inf], [-np.inf, second_row]], np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "mask"))
    y, launches = pysuper.superoptimize(load(model)).simulate(X)
    np.testing.assert_allclose(y, [X[0], X[1] * (second_row == 0)], rtol=1e-6)
    assert len(launches) == 1


def save_in_pieces(path):
    model = parsed(AFFINE)
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), "w"))
    path.parent.mkdir()
    onnx.save(model, path, "protobuf", save_as_external_data=True, location="weights", size_threshold=0)
    return model


def test_external_data_beside_the_model(tmp_path):
    save_in_pieces(path := tmp_path / "my models" / "MODEL.ONNX")
    assert pysuper.load(path, {"batch": 2}).evaluate(X).tolist() == AFFINE_OF_X
    path.with_name("weights").write_bytes(b"short")
    with pytest.raises(pysuper.Error, match="external data"):
        pysuper.load(path, {"batch": 2})


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(way, tmp_path):
    model = save_in_pieces(path := tmp_path / "models" / "model.onnx")
    outside = path.with_name("weights").rename(tmp_path / "weights")
    path.with_name("link").symlink_to(outside)
    location = {"relative": "../weights", "absolute": str(outside), "link": "link"}[way]
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    with pytest.raises(pysuper.Error, match="external data"):
        pysuper.load(path, {"batch": 2})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[inverse] y = Det(x)", r"node 'inverse' \(Det\): pysuper lacks the operator Det"),
        ("y = com.example.Relu(x)", "lacks the operator com.example.Relu"),
        ("y = Relu<slope = 1.0>(x)", r"node 'y' \(Relu\).*'slope'"),
        ("y = Add(x, z)", "reads 'z', which nothing defines"),
        ("y = Add(x, z) z = Relu(y)", "depends on its own result"),
        ("y = MatMul(x, x)", r"\(MatMul\).*\(2, 3\) and \(2, 3\)"),
        ("s = Cast<to = 7>(x) y = Reshape(x, s)", "must be constant"),
    ],
)
def test_a_bad_node_is_named(body, message, load):
    with pytest.raises(pysuper.Error, match=message):
        load(f"(float[2, 3] x) => (float[2, 3] y) {{{body}}}")


@pytest.mark.parametrize(
    ("model", "sizes", "message"),
    [
        (AFFINE, None, "input x: .*--dim batch=1"),
        (AFFINE, {"bach": 2}, "no input or dimension 'bach'; there are batch, x"),
        (AFFINE, {"x": (2, 4)}, r"\['batch', 3\], not \[2, 4\]"),
        ("(double[2] x) => (double[2] y) {y = Relu(x)}", None, "use float32"),
        (parsed(AFFINE, 99), None, "opset 99"),
    ],
    ids=["no size", "unknown size", "wrong size", "float64", "newer"],
)
def test_a_bad_model_is_named(model, sizes, message, load):
    with pytest.raises(pysuper.Error, match=message):
        load(model, sizes)


def test_no_damaged_byte_raises_anything_else(tmp_path):
    data, refused = parsed(AFFINE).SerializeToString(), 0
    for at in range(len(data)):
        for damaged in (data[:at], *(data[:at] + bytes([byte]) + data[at + 1 :] for byte in (0, 8, 255))):
            (tmp_path / "model.onnx").write_bytes(damaged)
            try:
                pysuper.load(tmp_path / "model.onnx", {"x": (2, 3)})
            except pysuper.Error:
                refused += 1
    assert refused > 2 * len(data)


@pytest.mark.parametrize("size", [["--dim", "batch=5"], ["--input", "x=float32[5,3]"]], ids=str)
def test_the_command_line_gives_sizes(size, tmp_path, capsys):
    onnx.save(parsed(AFFINE), tmp_path / "model.onnx")
    assert main(["search", str(tmp_path / "model.onnx"), *size]) == 0
    assert "float32[5,2]" in capsys.readouterr().out
    assert main(["search", str(tmp_path / "model.onnx")]) == 2
    assert main(["show", str(tmp_path / "model.onnx"), *size, "--out", str(tmp_path / "model.dot")]) == 0
