import numpy as np
import pytest
from small_programs import assert_computes, best, draw, gated, with_workspace

import pysuper

pytestmark = pytest.mark.gpu


def test_numpy_arrays_go_there_and_back():
    inputs = draw(with_workspace, seed=1)
    outputs = best(with_workspace)(*inputs)
    assert {type(each) for each in outputs} == {np.ndarray}
    assert_computes(with_workspace, outputs, inputs)
    assert best(with_workspace)(*inputs)[0].tobytes() == outputs[0].tobytes()


def test_a_strided_host_array_keeps_its_layout():
    x = np.random.default_rng(0).normal(size=(9, 20)).astype(np.float32)[1:, 3::2].T
    row_sums = pysuper.superoptimize(lambda x: x.sum(axis=1), x, measure=False)
    np.testing.assert_allclose(row_sums(x), x.sum(axis=1), atol=1e-5)


def test_a_result_for_another_gpu_is_compiled_again():
    assert_computes(gated, best(gated, "l4")(*draw(gated)), draw(gated))


def test_cupy_arrays_run_on_the_current_stream_and_can_be_captured(cupy):
    inputs, result = draw(with_workspace, seed=1), best(with_workspace)
    result.prepare()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = [cupy.asarray(each) for each in draw(with_workspace)]
        result(*arrays)  # fills the memory pool
        stream.begin_capture()
        outputs = result(*arrays)
        graph = stream.end_capture()
        for array, values in zip(arrays, inputs, strict=True):
            array.set(values)  # a launch outside the graph would have seen the old values
        graph.launch(stream)
        assert_computes(with_workspace, [each.get() for each in outputs], inputs)


def test_torch_tensors_run_on_the_current_stream_and_can_be_captured(torch):
    inputs, result = draw(with_workspace, seed=1), best(with_workspace)
    result.prepare()
    tensors = [torch.from_numpy(each).cuda() for each in draw(with_workspace)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        outputs = result(*tensors)
    for tensor, values in zip(tensors, inputs, strict=True):
        tensor.copy_(torch.from_numpy(values))
    graph.replay()
    assert all(each.is_cuda for each in outputs)
    assert_computes(with_workspace, [each.cpu().numpy() for each in outputs], inputs)


def test_bfloat16_tensors_run_on_the_default_stream(torch):
    x = torch.arange(64, dtype=torch.bfloat16).cuda()
    doubled = pysuper.superoptimize(lambda x: x * 2, x, measure=False)(x)
    assert doubled.dtype == torch.bfloat16
    assert doubled.cpu().tolist() == list(range(0, 128, 2))


def test_arrays_in_two_places_are_refused(cupy):
    x, w = draw(gated)
    with pytest.raises(pysuper.Error, match="w is in host memory, but x is a CuPy array on GPU"):
        best(gated)(cupy.asarray(x), w)


def test_a_call_like_an_earlier_one_is_still_checked(cupy):
    x, other, wide = (cupy.asarray(np.ones(shape, np.float32)) for shape in [(8, 8), (8, 8), 72])
    double = pysuper.superoptimize(lambda x: x * 2, x, measure=False)
    assert double(x, out=other).get().min() == 2
    for arguments, out, cause in [
        (x, x, "overlaps"),
        (wide[:64].reshape(8, 8), wide[8:].reshape(8, 8), "overlaps"),
        (wide[1:65].reshape(8, 8), other, "aligned to 4 bytes"),
        (x.T, other, "strides"),
        (x.view(np.int32), other, "int32"),
        ([1.0], other, "not list"),
    ]:
        with pytest.raises(pysuper.Error, match=cause):
            double(arguments, out=out)
    assert double(other).get().min() == 4
