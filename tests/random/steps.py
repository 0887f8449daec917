"""The statements that random programs are made of. Each is a function that spells one expression.

It asks the builder for operands: `f` floats, `i` integers, `b` booleans. What NumPy refuses is dropped.
"""

import math

from pysuper.ir.specs import DTYPES, FLOATS

STEPS = []
WEIGHTS = []
EXACT = set()  # the steps that never round


def step(weight, exact=False):
    def register(function):
        STEPS.append(function)
        WEIGHTS.append(weight)
        EXACT.update([function] * exact)
        return function

    return register


def rows(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


FUNCTIONS = rows("""
    np.exp({x}); np.exp(-abs({x})); np.expm1({x}); np.exp2({x}); np.tanh({x}); erf({x}); erfc({x})
    np.sin({x}); np.cos({x}); np.arctan({x}); np.sqrt(abs({x})); 1 / np.sqrt({x} * {x} + 0.5)
    np.log(abs({x}) + 0.25); np.log2({x} * {x} + 1); np.log1p(abs({x})); np.log10(abs({x}) + 2)
    np.cbrt({x}); {x} ** 2; {x} ** 3
    (abs({x}) + 0.5) ** 0.7; {x} / 3; {x} * 0.125; {x} + 1; 2 - {x}; {x} / (1 + np.exp(-{x})); {x} // 0.75
    {x} % 1.25
""")
ARITHMETIC = rows("""
    {x} + {y}; {x} - {y}; {x} * {y}; {x} * {y}; {x} / (abs({y}) + 0.5); {x} * {y} + {x}; np.arctan2({x}, {y})
    (abs({x}) + 0.5) ** np.tanh({y}); np.logaddexp({x}, {y}); np.hypot({x}, {y})
""")
CHOICES = rows("""
    -{x}; abs({x}); np.maximum({x}, {y}); np.minimum({x}, {y}); np.maximum({x}, 0); np.clip({x}, 1, 3)
    np.floor({x}); np.ceil({x}); np.trunc({x}); np.sign({x}); np.where({x} > {y}, {x}, 1)
    {x} < {y}; {x} <= {y}; {x} == {y}; {x} != {y}; {x} > 0; {x} >= 1; stored(-{x})
""")
INTEGER_OPERATORS = rows("""
    {x} + {y}; {x} - {y}; {x} * {y}; {x} // {y}; {x} % {y}; {x} // 3; {x} % 5; {x} & {y}; {x} | {y}; {x} ^ {y}
    ~{x}; {x} << ({y} & 7); {x} >> ({y} & 7); {x} >> 2; {x} << {y}; {x} ** 2
""")
LOGIC = rows("{x} & {y}; {x} | {y}; {x} ^ {y}; ~{x}; {x} == {y}")
NORMS = rows("""
    {x} / np.sqrt(np.mean({x} * {x}, {axis}, keepdims=True) + 0.01)
    ({x} - np.mean({x}, {axis}, keepdims=True)) / np.sqrt(np.var({x}, {axis}, keepdims=True) + 0.01)
    {x} / (np.max(abs({x}), {axis}, keepdims=True) + 0.01); {x} - np.min({x}, {axis}, keepdims=True)
    softmax({x}, {axis}); softmax(8 * {x}, {axis}); np.logaddexp.reduce({x}, {axis})
    np.sum({x} / 3 == np.max({x} / 3, {axis}, keepdims=True), {axis}); np.linalg.norm({x}, axis={axis})
""")


def pair(p, kinds, forms):
    x, form = p.operand(kinds), p.choice(forms)
    return form.format(x=x, y="{y}" in form and p.beside(x, x.kind))


@step(6)
def function(p):
    return pair(p, "f", FUNCTIONS)


@step(8)
def arithmetic(p):
    return pair(p, "f", ARITHMETIC)


@step(5, exact=True)
def choice(p):
    return pair(p, "ffi", CHOICES)


@step(3, exact=True)
def integer_operator(p):
    return pair(p, "i", INTEGER_OPERATORS)


@step(1, exact=True)
def logic(p):
    return pair(p, "b", LOGIC)


@step(2)
def mixed(p):
    x = p.operand("ib")
    return f"{x} {p.choice('*+')} {p.beside(x, 'f')}"


@step(2, exact=True)
def select(p):
    x = p.operand("ffib")
    return f"np.where({p.beside(x, 'b')}, {x}, {p.beside(x, x.kind)})"


@step(3)
def cast(p):
    x, dtype = p.operand("ffiib"), p.choice([*DTYPES, *FLOATS])
    if x.kind == "f" and "int" in dtype:
        low = 0 if dtype.startswith("u") else -100
        return f"{p.choice(['np.rint', ''])}(np.clip({x} * 9, {low}, 100)).astype({dtype})"
    return f"{x}.astype({dtype})"


def positions(p, x):
    axis = p.axis(x)
    return f"np.arange({x.shape[axis]}, like={x})" + f"[:{', None' * (x.ndim - 1 - axis)}]"


def mask(p, x):
    a, b, n = positions(p, x), positions(p, x), p.between(0, 9)
    return p.choice(
        [f"{a} >= {b}", f"{a} + {n} > {b}", f"abs({a} - {b}) <= {n}", f"{a} % 3 != 1", f"{a} <= {n}"]
    )


def mask_of_data(p, x):
    rows, keys = x.shape[-2:]
    if p.chance(0.5):
        return f"np.arange({keys}, like={x}) < {p.input((rows, 1), 'int32', (1, keys + 2))}"
    return (
        f"{p.input((rows, 1), 'int32', (0, 2))} {p.choice(['==', '<='])} {p.input((keys,), 'int32', (0, 2))}"
    )


@step(2, exact=True)
def masked(p):
    x = p.operand("ffi", rank=1)
    return p.choice([f"np.where({mask(p, x)}, {x}, {p.between(0, 2)})", f"np.tril({x})", f"np.triu({x}, 1)"])


@step(2)
def with_constant(p):
    x = p.operand("f", rank=1)
    constant = p.choice([f"np.sign(np.sin(np.arange({x.shape[-1]}) ** 2))", f"{positions(p, x)} / 8"])
    return f"{x} {p.choice('*+')} ({constant})"


def over_axes(p, x):
    axes = p.choice([None, *[tuple(p.sample(range(x.ndim), p.between(1, 2)))] * 5])
    return f"{x}, {axes}, keepdims={p.chance(0.5)}"


@step(6)
def total(p):
    x = p.operand("fffib")
    return f"np.{p.choice(['sum', 'sum', 'sum', 'mean', 'prod', 'var'])}({over_axes(p, x)})"


@step(3, exact=True)
def extreme(p):
    x = p.operand("ffib")
    return f"np.{p.choice(['max', 'max', 'min', 'any', 'all'])}({over_axes(p, x)})"


@step(1, exact=True)
def extreme_with_nan(p):
    x = p.operand("f", rank=1)
    return f"np.{p.choice(['max', 'min'])}(np.where({x} > 2, np.nan, {x}), {p.axis(x)})"


@step(4)
def norm(p):
    x = p.operand("f", rank=1)
    return p.choice(NORMS).format(x=x, axis=p.choice([-1, p.axis(x)]))


@step(1)
def order(p):
    x = p.operand("fi", rank=1)
    axis = p.axis(x)
    scans = ["cumsum", "maximum.accumulate"] * (x.shape[axis] < 40)
    return f"np.{p.choice(['argmax', 'argmin', 'sort', *scans])}({x}, {axis})"


@step(1, exact=True)
def rank(p):
    x = p.operand("i", rank=1)
    if p.chance(0.3):
        return f"np.searchsorted(np.sort({p.shaped((p.extent(),), x)}), {x}, {p.choice(['left', 'right'])!r})"
    return f"np.argsort({x}, {p.axis(x)}, stable=True)"


@step(2)
def scatter(p):
    x = p.operand("fffi", rank=1)
    axis, count = p.axis(x), p.extent()
    n, shape = x.shape[axis], (*x.shape[:axis], count, *x.shape[axis + 1 :])
    ids = p.input((count,), p.choice(["int32", "int64"]), (-n, max(n, 1)))
    ufunc = p.choice(["add", "add", "maximum", "minimum"])
    return f"combined_at(np.{ufunc}, {x}, {axis}, {ids}, {p.shaped(shape, x)})"


@step(1)
def segments(p):
    x, places = p.operand("ffi", rank=1), max(p.extent(), 1)
    n, axis = x.shape[-1], x.ndim - 1
    if p.chance(0.4):
        starts = p.input((p.extent(),), "int32", (0, max(n, 1)))
        return f"np.{p.choice(['add', 'maximum'])}.reduceat({x}, {starts}, {axis})"
    if p.chance(0.3):
        return f"np.histogram({p.operand('i', rank=1)}, [-9, -2, 0, 1, 5, 9])[0]"
    weights = (
        p.choice(["None", f"{x}.ravel()"]) if x.kind == "f" and x.size else "None"
    )  # or NumPy drops them
    return f"np.bincount({p.input((x.size,), 'int32', (0, places))}, {weights}, {places})"


def scaled(product, x, depth):
    return f"({product}) / {math.isqrt(depth)}" if x.kind == "f" and depth > 3 else product


@step(9)
def matmul(p):
    x = p.operand("fffffi", rank=1)
    batch = x.shape[:-2] if p.chance(0.5) else ()
    depth, columns = x.shape[-1], p.extent()
    if p.chance(0.4):
        return scaled(f"{x} @ {p.shaped((*batch, columns, depth), x)}.mT", x, depth)
    return scaled(f"{x} @ {p.shaped((*batch, depth, columns), x)}", x, depth)


@step(1)
def quantized_matmul(p):
    x = p.operand("f", rank=1) if p.chance(0.5) else p.input(p.shape(2), p.choice(["int8", "uint8"]))
    w = p.input((p.extent(), x.shape[-1]), "int8")
    if x.kind == "f":
        weight = p.let(f"{w}.astype({x}.dtype) * {p.shaped((w.shape[0], 1), x)} / 256")
        return f"{x} @ {weight}.T"
    return f"{x}.astype(int32) @ {w}.astype(int32).T"


@step(3)
def einsum(p):
    x = p.operand("fffi", rank=1)
    extents = dict(zip("abcdefgh", x.shape, strict=False)) | {"y": p.extent(), "z": p.extent()}
    terms, operands = ["abcdefgh"[: x.ndim]], [x]
    for _ in range(p.between(1, 2)):
        terms.append("".join(p.sample(list(extents), p.between(1, 3))))
        operands.append(p.shaped(tuple(extents[each] for each in terms[-1]), x))
    used = sorted(set("".join(terms)))
    result = "".join(p.sample(used, p.between(len(used) // 2, len(used) - 1)))
    optimize = x.kind == "f"  # optimized, NumPy may sum an integer operand before it widens it
    return f"np.einsum('{','.join(terms)}->{result}', {', '.join(map(str, operands))}, optimize={optimize})"


@step(3)
def weighted_average(p):
    x = p.operand("f", rank=2)
    seen = p.choice([None, mask, mask_of_data, lambda p, x: p.beside(x, "b")])
    scores = f"np.where({seen(p, x)}, {x}, -np.inf)" if seen else x
    return f"softmax({scores}, -1) @ {p.shaped((x.shape[-1], p.extent()), x)}"


@step(1)
def correlation(p):
    x, taps = p.operand("f", rank=2), p.between(1, 4)
    widths = [(0, 0)] * (x.ndim - 1) + [(p.between(0, 2), p.between(0, 2))]
    windows = f"sliding_window_view(np.pad({x}, {widths}), {taps}, -1)[..., ::{p.between(1, 2)}, :]"
    return f"np.einsum('...cwi,oci->...ow', {windows}, {p.shaped((p.extent(), x.shape[-2], taps), x)})"


@step(3, exact=True)
def transpose(p):
    x = p.operand("fffib")
    return f"{x}.transpose({tuple(p.sample(range(x.ndim), x.ndim))})"


@step(3, exact=True)
def reshape(p):
    x, shape = p.operand("fffib"), []
    for _ in range(p.between(0, 3)):
        left = x.size // math.prod(shape)
        shape.append(p.choice([n for n in range(1, 130) if left % n == 0]))
    return f"{x}.reshape({tuple(p.sample([*shape, -1], len(shape) + 1))})"


@step(3, exact=True)
def part(p):
    x = p.operand("fffib", rank=1)

    def entry(n):
        start = p.between(0, max(n - 1, 0))
        return p.choice(
            [*":::", f"{start}", f"{start}:", f":{start + 1}", f"{start % 2}::2", "::-1", "None, :"]
        )

    return f"{x}[{', '.join(map(entry, x.shape))}]"


@step(3, exact=True)
def rearrange(p):
    x, n = p.operand("fffib", rank=1), p.between(1, 3)
    axis = p.axis(x)
    widths = [(n, p.between(0, 2)) if each == axis else (0, 0) for each in range(x.ndim)]
    return p.choice(
        [
            f"np.repeat({x}, {n}, {axis})",
            f"np.tile({x}, {n})",
            f"np.roll({x}, {n}, {axis})",
            f"np.broadcast_to({x}, {(n, *x.shape)})",
            f"np.diagonal({x}, {n - 1}, 0, -1)",
            f"sliding_window_view({x}, {n}, {axis})",
            f"np.pad({x}, {widths})",
            f"np.pad({x}, {widths}, constant_values=1)",
            f"np.pad({x}, {widths}, {p.choice(['edge', 'reflect', 'wrap'])!r})",
        ]
    )


@step(2, exact=True)
def join(p):
    x = p.operand("fffib", rank=1)
    axis = p.axis(x)
    if p.chance(0.3):
        return f"np.stack([{x}, {p.shaped(x.shape, x)}], {axis})"
    shape = (*x.shape[:axis], p.extent(), *x.shape[axis + 1 :])
    return f"np.concatenate([{x}, {p.shaped(shape, x)}], {axis})"


@step(2, exact=True)
def gather(p):
    x = p.operand("fffib", rank=1)
    axis = p.axis(x)
    n, dtype = x.shape[axis], p.choice(["int32", "int64"])
    if p.chance(0.3):
        shape = (*x.shape[:axis], p.extent(), *x.shape[axis + 1 :])
        return f"np.take_along_axis({x}, {p.input(shape, dtype, (-n, max(n, 1)))}, {axis})"
    return f"np.take({x}, {p.input(p.shape(p.between(0, 2)), dtype, (-n, max(n, 1)))}, {axis})"


RECURRENCES = rows("""
    0.5 * h + x; np.tanh(h * y + x); np.maximum(h * 0.75, x); np.where(y > 1, x, h / 2 - x); np.sin(h) * y + x
    h * np.tanh(y) + np.mean(h) / 4 + x
""")


def loop(p):
    x = p.operand("f", rank=1)
    body, style = f"lambda h, x, y: {p.choice(RECURRENCES)}", p.choice(["appended", "assigned", "scanned"])
    return f"looped({body}, {x}, {p.shaped(x.shape, x)}, {style!r}, {p.chance(0.3)})"
