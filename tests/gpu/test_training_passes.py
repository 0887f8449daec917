"""Both passes as an exported PyTorch operator, and random numbers in CUDA graphs."""

import runpy

import numpy as np
import pytest

import pysuper

pytestmark = pytest.mark.gpu


def test_the_exported_operator_has_its_autograd_formula(torch, gpu, tmp_path):
    def layer(x, scale, w):
        y = np.tanh(x @ w * scale)
        return y, y.sum(1)

    x, w = torch.randn(8, 32, requires_grad=True), torch.randn(32, 16, requires_grad=True)
    pair = pysuper.forward_and_backward(layer, x, pysuper.scalar(), w, target=gpu, measure=False)
    run = runpy.run_path(str(pair.export(tmp_path, python="torch")[-1]))["run"]
    ours, seed = [each.detach().cuda().requires_grad_() for each in (x, w)], torch.randn(16, 8)
    y, _ = run(ours[0], 0.25, ours[1])
    got = torch.autograd.grad(y, ours, seed.cuda().T)
    wanted = torch.autograd.grad((x @ w * 0.25).tanh(), (x, w), seed.T)
    torch.testing.assert_close([each.cpu() for each in got], list(wanted), rtol=1e-4, atol=1e-4)

    pysuper.forward_and_backward(np.exp, x, target=gpu, measure=False).forward.export(
        tmp_path, "layer_forward"
    )
    with pytest.raises(RuntimeError, match="not from the same export"):
        runpy.run_path(str(tmp_path / "layer_torch.py"))


def test_a_key_in_device_memory_gives_each_replay_its_own_mask(cupy, gpu):
    def dropped(key, x):
        y = pysuper.random.dropout(key, x, 0.5)
        key += 1
        return y, key

    ones = np.ones(256, np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        key, x = cupy.asarray(np.zeros(1, np.uint64)), cupy.asarray(ones)
        best = pysuper.superoptimize(dropped, pysuper.in_place(key), x, target=gpu, measure=False)
        best(key, x)
        stream.begin_capture()
        y, _ = best(key, x)
        graph = stream.end_capture()
        for replay in (1, 2):
            graph.launch(stream)
            np.testing.assert_array_equal(y.get(), pysuper.random.dropout(replay, ones, 0.5))


@pytest.mark.hardware
def test_a_compiled_dropout_differs_in_each_replay(torch):
    from pysuper.pytorch import backend

    fast = torch.compile(
        lambda x: torch.nn.functional.dropout(x), backend=backend, options={"fallback": False}
    )
    fast(x := torch.ones(256, device="cuda"))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = fast(x)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert not torch.equal(first, y)
