"""PyTorch's operators and modules, traced and evaluated, against PyTorch."""

import logging

import numpy as np
import pytest

import pysuper

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def assert_as_in_pytorch(module, *tensors):
    with torch.no_grad():
        wanted = module(*(each.clone() for each in tensors))
    graph = pysuper.trace(module, *tensors)
    results = graph.evaluate(*tensors)
    pairs = zip(results, wanted, strict=True) if graph.returns_tuple else [(results, wanted)]
    for number, ((got, want), spec) in enumerate(zip(pairs, graph.outputs, strict=True)):
        assert (f"torch.{spec.dtype}", spec.shape) == (str(want.dtype), want.shape), f"output {number}"
        np.testing.assert_allclose(got, want.numpy(), rtol=2e-4, atol=2e-5, err_msg=f"output {number}")
    return graph


def elementwise(x, i):
    return (
        *(x.abs().rsqrt(), x.erf(), x**2, x**3.0, 2**x, 1 - x, torch.add(x, i, alpha=2), x.clamp(min=0.5)),
        *(i / 2, i // 3, i % 3, i.div(3, rounding_mode="trunc"), i << 1, i * 0.5, i.exp(), (i > 0) & (x < 0)),
        *(
            x.masked_fill(i > 0, -1e9),
            torch.where(i == 0, 1.0, x),
            x.long(),
            x.bool(),
            x + torch.tensor(2.0).double(),
        ),
        *(F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.softplus(x), F.elu(x), F.selu(x)),
        *(F.hardswish(x), F.hardsigmoid(x), F.relu6(x), F.leaky_relu(x, 0.2), F.logsigmoid(x), F.glu(x)),
        *(x.nan_to_num(), x.lerp(x * x, 0.3), F.dropout(x, 0.5, training=False), x.round(decimals=1)),
    )


def reductions(x, i):
    return (
        *(
            x.sum(),
            i.sum((0, 1), keepdim=True),
            x.mean(-1),
            x.amax(0),
            x.max(),
            *x.min(1),
            x.prod(0),
            i.any(1),
        ),
        *(
            x.var(1),
            x.std(0, correction=0),
            x.norm(dim=1),
            F.normalize(x),
            x.logsumexp(1),
            x.argmax(),
            i.all(),
        ),
        *(
            x.softmax(0),
            x.log_softmax(1),
            i.cumsum(1),
            (i > 0).cumsum(0),
            *x.topk(2),
            *i.sort(descending=True, stable=True),
        ),
        *(F.layer_norm(x, (6,)), F.rms_norm(x, (6,)), F.cross_entropy(x, i[:, 0].abs()), x.diff()),
    )


def views(x, i):
    return (
        *(x.T, x.view(-1, 3), x[:, 1 : 2**63 - 1 : 2], x[-1], x[None].expand(2, -1, -1), x[:1].squeeze()),
        *(x.repeat(2, 1, 2), x.repeat_interleave(2, 1), x.flip(0), x.roll(1, 1), x.tril(), x.unfold(1, 3, 2)),
        *(torch.ldexp(x, i * 9), torch.ldexp(x, x), i.view(torch.int16)),
        *(torch.cat([torch.empty(0), x, x], 1), torch.stack([x, i], -1), *x.chunk(2, 1), x.diagonal(1)),
        *(F.pad(x, (1, -2, 0, 1), value=3), F.pad(x, (2, 1), "reflect"), F.pad(x, (2, 1), "replicate")),
        *(
            x[i[0], i[1]],
            x[:, i[0]],
            x.gather(1, i.abs()[:2]),
            x.index_select(1, i[0].abs()),
            F.embedding(i.abs(), x),
        ),
        *(x @ x.T, torch.einsum("ab,cb->ca", x, x), torch.addmm(x[0, :4], x, x.T, beta=2), x[0].outer(x[1])),
    )


def changes_in_place(x, i):
    y, z = x * 2, x.new_zeros(4, 8)
    y.view(-1)[3:9].add_(1).relu_()
    z[:, 1:7] = x
    z[0] = 5
    rows = i[0, :1].abs()
    return (
        y,
        z,
        x.clone().index_copy_(0, rows, y[:1]),
        x.scatter(1, i.abs()[:, :1], 9.0),
        x.index_fill(1, rows, 1),
    )


def promotions(x, i):
    small, large = (i + 3).to(torch.uint8) * 40, i * 2**22 + 1
    return (
        *(small.sigmoid(), (i.to(torch.int8) * 9).exp(), small.to(torch.int8).sqrt().nan_to_num(), 1 / small),
        *(small + 300, small * -1, small == 296, small.clamp(max=0.5), torch.add(small, small, alpha=3)),
        *(large == float(2**23 + 1), large * torch.tensor(0.5).half().float(), (i > 0) + True, (i > 0) * 3),
        *((large * 9).cos(), (large * 9).fmod(7.0), 2.5 % (large * 9)),
        *((x / (i > 0) * 0).sign(), (i > 0).sign(), torch.addmv(i[:, 0], i, i[0], beta=2.5, alpha=0.5)),
    )


def edges(x, i):
    image, none, bytes_ = x[None, None], x[:, :0], torch.tensor([1, 0, 0, 1], dtype=torch.uint8)
    return (
        *(F.pad(x, (-4, 3), "reflect"), F.pad(x, (4, -3), "reflect"), F.pad(x, (2, -6), "replicate")),
        *(F.interpolate(image, scale_factor=(1.2, 2.1), mode=each) for each in RESIZINGS),
        *(F.interpolate(image, (7, 4), mode=each) for each in RESIZINGS),
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True, divisor_override=5),
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True),
        *(none.softmax(1), none.log_softmax(1), none.logsumexp(1), none.mean(1), none.prod(1), none.sum(0)),
        *((x * 300).to(torch.float8_e4m3fn).T.float(), *x[0, 0].sort(), x.diagonal_scatter(x[0, :3], -1)),
        *(x[0, 0].gather(0, i[0, 0] * 0), x[0, 0].scatter(0, i[0, 0] * 0, 2.0), x.gather(1, i[:, :0])),
        *(x.index_put([bytes_], x[1]), torch.hypot(x / 0, x * torch.nan)),
    )


RESIZINGS = ("nearest", "nearest-exact", "bilinear")


@pytest.mark.filterwarnings("ignore:indexing with dtype")
@pytest.mark.parametrize("function", [elementwise, reductions, views, changes_in_place, promotions, edges])
def test_operators(function):
    torch.manual_seed(0)
    assert_as_in_pytorch(Function(function), torch.randn(4, 6), torch.randint(-3, 4, (4, 6)))


class Branches(nn.ModuleList):
    def forward(self, x):
        return tuple(each(x) for each in self)


def test_the_layers_of_convolutional_networks():
    torch.manual_seed(0)
    norm, rows = nn.BatchNorm2d(4), nn.Flatten(2)
    for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(each, 1, 2)
    layers = [
        *(nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.Conv2d(4, 2, 2, padding="same", dilation=2, bias=False)),
        *(
            nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
            nn.Sequential(rows, nn.Conv1d(4, 3, 5, 3), nn.MaxPool1d(2)),
        ),
        *(norm, nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.PReLU(4), nn.PixelShuffle(2)),
        *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 2, 1), nn.PixelUnshuffle(2), nn.Unfold(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d(2), nn.AdaptiveAvgPool2d((4, 3))),
        *(
            nn.Upsample(scale_factor=2),
            nn.Upsample((7, 9), mode="bilinear"),
            nn.Upsample((7, 9), mode="bicubic"),
        ),
    ]
    assert_as_in_pytorch(Branches(layers).eval(), torch.randn(2, 4, 6, 8))


def test_an_encoder_layer_keeps_its_attention_whole_and_its_weights_names():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    graph = assert_as_in_pytorch(layer, torch.randn(2, 5, 16))
    assert [each.name for each in graph.operations] == ["attention", "layer_norm", "layer_norm"]
    assert "linear1_weight" in {graph.kn.node(id).name for id in range(len(graph.kn))}


def test_a_mask_that_the_model_computes_from_shapes_is_folded():
    def attend(x):
        positions = torch.ones_like(x[0, :, 0]).cumsum(0)
        return F.scaled_dot_product_attention(x, x, x, positions[:, None] >= positions)

    graph = assert_as_in_pytorch(Function(attend), torch.randn(2, 40, 8))
    nodes = [graph.kn.node(id) for id in range(len(graph.kn))]
    assert [node.kind for node in nodes].count("reduce") == 2
    assert "array" not in {node.kind for node in nodes}


def test_a_pt2_file_with_a_dynamic_batch(tmp_path):
    model, path = nn.Sequential(nn.Flatten(), nn.Linear(6, 2)), tmp_path / "my model.PT2"
    exported = torch.export.export(
        model, (torch.randn(4, 2, 3),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    with path.open("wb") as file:
        torch.export.save(exported, file)
    assert pysuper.load(path).outputs[0].shape == (4, 2)
    x = torch.randn(7, 2, 3)
    np.testing.assert_allclose(
        pysuper.load(path, {"input": (7, 2, 3)}).evaluate(x), model(x).detach(), atol=1e-6
    )
    with pytest.raises(pysuper.Error, match=r"exported with shape \(\w+, 2, 3\), not \(7, 3, 3\)"):
        pysuper.load(path, {"input": (7, 3, 3)})


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(Function(torch.lgamma)), r"aten.lgamma.default \(lgamma, in 0\): pysuper lacks"),
        (nn.Dropout(), r"call \.eval\(\)"),
        (nn.BatchNorm1d(6), r"call \.eval\(\)"),
        (Function(lambda x: x.double() * 2), "dtype float64"),
        (Function(lambda x: x.new_ones(2, dtype=torch.float64)), "dtype float64"),
        (Function(lambda x: x if x.sum() > 0 else -x), "torch.export cannot trace"),
        (Function(lambda x: x + torch.rand(6)), "aten.rand"),
        (
            Function(lambda x: F.interpolate(x.byte()[None, None], 5, mode="bilinear")),
            "convert them to floats",
        ),
    ],
)
def test_what_cannot_be_traced_is_named(module, message):
    with pytest.raises(pysuper.Error, match=message):
        pysuper.trace(module, torch.randn(4, 6))


def test_a_damaged_pt2_file_is_refused_with_its_cause_and_no_traceback(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch.export"), "handlers", [caplog.handler])
    layer, path = nn.Linear(4, 4), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(layer, (torch.ones(2, 4),)), path)
    whole, weights = path.read_bytes(), layer.weight.detach().numpy().tobytes()
    torch.save(layer.state_dict(), tmp_path / "model.pt")
    np.savez(tmp_path / "other.npz", np.ones(3))
    for contents, cause in [
        (whole.replace(weights, weights[::-1]), "is damaged"),
        (whole[: len(whole) // 2], "not a zip file"),
        ((tmp_path / "model.pt").read_bytes(), "checkpoint of torch.save"),
        ((tmp_path / "other.npz").read_bytes(), "not a whole file"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(pysuper.Error, match=cause):
            pysuper.load(path)
    assert not any(each.exc_info for each in caplog.records)
    with pytest.raises(pysuper.Error, match=r"end in \.pt2"):
        pysuper.load(tmp_path / "model.pt")
    (tmp_path / "endless.pt2").symlink_to("/dev/zero")
    with pytest.raises(pysuper.Error, match="not a plain file"):
        pysuper.load(tmp_path / "endless.pt2")
