"""A forward and a backward pass that fit together: what is saved between them, and their export."""

import json

import numpy as np
import pytest

import pysuper
from pysuper import spec
from pysuper.driver import Options
from pysuper.driver.saving import cheapest_passes
from pysuper.frontend.autodiff.programs import joint_of

rng = np.random.default_rng(0)
X, W, DY = (rng.normal(0, 0.5, shape).astype(np.float32) for shape in [(8, 32), (32, 16), (8, 16)])


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("PYSUPER_SIMULATE", "1")


def passes_of(function, *examples):
    return cheapest_passes(joint_of(function, examples, None, False)[0], Options.from_user("a100", False))


def saved_by(function, *examples):
    passes = passes_of(function, *examples)
    return [(each.dtype, each.shape) for each in passes.backward.input_buffers[: len(passes.saved)]]


def test_scores_are_computed_again_and_their_statistics_are_saved_in_float32():
    def attend(q, k, v):
        return pysuper.ops.softmax(q @ k.mT / 8) @ v

    rows = spec((8, 1024, 64), "float16")
    saved = saved_by(attend, rows, rows, rows)
    assert saved[:4] == [("float16", rows.shape)] * 4
    assert {(dtype, np.prod(shape)) for dtype, shape in saved[4:]} == {("float32", 8 * 1024)}


def test_a_deep_product_is_saved_and_its_activation_is_not():
    x, w = spec((512, 4096), "bfloat16"), spec((4096, 4096), "bfloat16")
    saved = saved_by(lambda x, w: pysuper.ops.gelu(x @ w), x, w)
    assert saved == [("bfloat16", each.shape) for each in (x, w, x)]


def test_a_table_of_sines_is_saved():
    x, angles = spec((32, 64, 16), "float32"), spec((64, 16), "float32")
    passes = passes_of(lambda x, angles: x * np.sin(pysuper.detach(angles)), x, angles)
    assert '"sin"' not in passes.backward.to_json()


def test_which_element_was_largest_is_decided_once():
    """Held against a saved maximum, a rounded or recomputed value might equal it nowhere."""
    x = spec((64, 32), "float16")
    assert ("bool", (64, 64)) in saved_by(lambda x, w: (x @ w.T).max(1), x, x)


def test_an_absent_cotangent_is_zero_even_beside_an_infinity():
    passes = passes_of(lambda x: (x * x, np.sqrt(x)), zeros := np.zeros(4, np.float32))
    values = [zeros, *passes.forward.evaluate(zeros)]
    (found,) = passes.backward_from([0], [0]).evaluate(*(values[at] for at in passes.saved), zeros + 1)
    assert found.tolist() == [0] * 4


def test_a_key_that_the_forward_pass_advances_is_saved_as_it_was(tmp_path):
    def layer(key, x, w):
        y = np.tanh(pysuper.random.dropout(key, x, 0.5) @ w)
        key += 1
        return y, key

    key = np.array(3, np.uint64)
    pair = pysuper.forward_and_backward(layer, pysuper.in_place(key), X, W, argnums="w", cache=False)
    (y, _), backward = pair(key, X, W)
    dropped = pysuper.random.dropout(3, X, 0.5)
    assert key == 4
    np.testing.assert_allclose(y, np.tanh(dropped @ W), atol=1e-5)
    np.testing.assert_allclose(backward(DY)[0], dropped.T @ (DY * (1 - y * y)), atol=1e-5)

    names = {path.name for path in pair.export(tmp_path)}
    assert names == {f"layer_{each}.{end}" for each in ("forward", "backward") for end in ("cu", "h", "json")}
    buffers = json.loads((tmp_path / "layer_backward.json").read_text())["buffers"]
    assert [each["name"] for each in buffers if each["role"] == "input"][-2:] == ["forward_out2", "grad_out0"]
    with pytest.raises(pysuper.Error, match="works in place"):
        pair.export(tmp_path, python="torch")


def test_a_modules_parameters_are_arguments():
    torch = pytest.importorskip("torch")
    model, x = torch.nn.Sequential(torch.nn.Linear(32, 16), torch.nn.ReLU()), torch.from_numpy(X)
    pair = pysuper.forward_and_backward(model, x, argnums=(), parameters=True, cache=False)
    _, backward = pair(x, *(each.detach() for each in model.parameters()))
    wanted = torch.autograd.grad(model(x), list(model.parameters()), seed := torch.from_numpy(DY))
    torch.testing.assert_close(backward(seed), wanted)


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ((spec((pysuper.Dim("n", 1, 9),), "float32"),), {}, "needs fixed shapes"),
        ((np.arange(3),), {"argnums": 0}, "no array of floats"),
        ((np.arange(3),), {}, "needs a float argument"),
        ((X,), {"argnums": "y"}, "no argument 'y'"),
    ],
)
def test_what_has_no_pair_is_an_error(examples, options, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.forward_and_backward(lambda x: x * 2, *examples, **options)


def test_a_tree_of_pairwise_products_is_stored_now_and_then():
    def tree(x):
        while len(x) > 1:
            x = x[::2] * x[1::2]
        return x

    x = rng.uniform(0.9, 1.1, (256, 4)).astype(np.float32)
    passes = passes_of(tree, x)
    assert '"stored"' in passes.forward.to_json()
    values = [x, *passes.forward.evaluate(x)]
    (found,) = passes.backward.evaluate(*(values[at] for at in passes.saved), np.ones((1, 4)))
    np.testing.assert_allclose(found, x.prod(0) / x, rtol=1e-4)
