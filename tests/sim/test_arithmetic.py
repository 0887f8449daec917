"""CUDA's intrinsics, as NVRTC compiles them, against NumPy and exact fractions."""

import functools
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from sim.compilers import nvrtc

from pysuper import sim

COUNT = 256
C_TYPES = {
    "int8": "signed char", "uint8": "unsigned char", "int16": "short", "int32": "int", "uint32": "unsigned",
    "int64": "long long", "uint64": "unsigned long long", "float16": "__half", "bfloat16": "__nv_bfloat16",
    "float32": "float", "float64": "double", "float8_e4m3fn": "__nv_fp8_e4m3", "float8_e5m2": "__nv_fp8_e5m2",
}  # fmt: skip
I8, I16, I32, U32, I64, U64 = np.int8, np.int16, np.int32, np.uint32, np.int64, np.uint64
F16, BF16, F32, F64 = np.float16, bfloat16, np.float32, np.float64


def each(function):
    """For a reference on Python's own integers or fractions."""
    return lambda *arrays: [function(*row) for row in zip(*(array.tolist() for array in arrays), strict=True)]


def by_bytes(function, dtype=np.uint8):
    def apply(a, b, _):
        return function(a.view(dtype).astype(int), b.view(dtype).astype(int)).astype(dtype).view(U32)

    return apply


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def rounded(exact, dtype, mode):
    """The neighbour of a fraction that rn, rz, ru or rd picks."""
    near = dtype(float(exact))
    around = [near, *(np.nextafter(near, dtype(end)) for end in (-np.inf, np.inf))]
    value = lambda x: Fraction(float(x))  # noqa: E731
    if mode == "rn":
        return min(around, key=lambda x: (abs(value(x) - exact), x.view(f"u{x.itemsize}") % 2))
    if mode == "rd" or (mode == "rz" and exact > 0):
        return max(x for x in around if value(x) <= exact)
    return min(x for x in around if value(x) >= exact)


def exactly(function, dtype, mode="rn"):
    return each(lambda *values: rounded(function(*map(Fraction, values)), dtype, mode))


def saturated(values, dtype):
    limits = np.iinfo(dtype)
    return [int(min(max(x, limits.min), limits.max)) for x in np.nan_to_num(values).tolist()]


# An expression of a, b and c; their type; the result's; the reference.
INTEGER_CASES = [
    ("a / (b | 2)", I64, I64, each(lambda a, b, _: quotient(a, b | 2))),
    ("a % (b | 2)", I32, I32, each(lambda a, b, _: a - quotient(a, b | 2) * (b | 2))),
    ("a / 7 + b % 1000", U64, U64, lambda a, b, _: a // 7 + b % 1000),
    ("a / 10 * b >> (c & 7)", I16, I16, each(lambda a, b, c: quotient(a, 10) * b >> (c & 7))),
    ("a * b + max(a, c)", I8, I32, lambda a, b, c: a.astype(I32) * b + np.maximum(a, c)),
    ("__mul64hi(a, b)", I64, I64, each(lambda a, b, _: a * b >> 64)),
    ("__umulhi(a, b) + __umul24(a, c)", U32, U32,
     each(lambda a, b, c: (a * b >> 32) + a % 2**24 * (c % 2**24))),
    ("__popcll(a) + 100 * __clzll(b)", U64, I32,
     each(lambda a, b, _: a.bit_count() + 6400 - 100 * b.bit_length())),
    ("__ffs(a) + __brev(b)", U32, U32,
     each(lambda a, b, _: (a & -a).bit_length() + int(f"{b:032b}"[::-1], 2))),
    ("__funnelshift_lc(a, b, c & 63)", U32, U32,
     each(lambda a, b, c: (b << 32 | a) << min(c & 63, 32) >> 32)),
    ("a << (b & 63) | a >> (-b & 63)", U64, U64, each(lambda a, b, _: a << b % 64 | a >> -b % 64)),
    ("__byte_perm(a, b, 0x5072)", U32, U32,
     lambda a, b, _: a >> 16 & 255 | b >> 24 << 8 | (a & 255) << 16 | b >> 8 << 24),
    ("__sad(a, b, c) + __rhadd(a, b)", I32, I32, each(lambda a, b, c: abs(a - b) + c + (a + b + 1 >> 1))),
    ("__dp4a(a, b, c)", I32, I32,
     lambda a, b, c: (a.view(I8).astype(I32) * b.view(I8)).reshape(-1, 4).sum(1) + c),
    ("__vimax3_s32_relu(a, b, c)", I32, I32, lambda a, b, c: np.max([a, b, c, 0 * a], 0)),
    ("__vabsdiffu4(a, b)", U32, U32, by_bytes(lambda a, b: abs(a - b))),
    ("__vsadu4(a, b)", U32, U32,
     lambda a, b, _: abs(a.view("u1").astype(int) - b.view("u1")).reshape(-1, 4).sum(1)),
    ("__vsubss4(a, b)", U32, U32, by_bytes(lambda a, b: np.clip(a - b, -128, 127), I8)),
    ("__vcmpgts4(a, b)", U32, U32, by_bytes(lambda a, b: -1 * (a > b), I8)),
    ("__vmaxs2(a, b)", U32, U32, by_bytes(np.maximum, I16)),
    ("__vsub2(a, b)", U32, U32, by_bytes(np.subtract, I16)),
    ("__vavgu4(a, b)", U32, U32, by_bytes(lambda a, b: a + b + 1 >> 1)),
]  # fmt: skip

# These see NaN, infinities, subnormals and both zeros.
SPECIAL_CASES = [
    ("fminf(a, b) + fmaxf(a, c)", F32, F32, lambda a, b, c: np.fmin(a, b) + np.fmax(a, c)),
    ("a / b + sqrtf(c)", F32, F32, lambda a, b, c: a / b + np.sqrt(c)),
    ("copysign(rint(a), b) + trunc(c)", F64, F64, lambda a, b, c: np.copysign(np.rint(a), b) + np.trunc(c)),
    ("(a < b) + 2 * !(a >= c) + 4 * isfinite(a)", F32, I32,
     lambda a, b, c: (a < b) + 2 * ~(a >= c) + 4 * np.isfinite(a)),
    ("__saturatef(a)", F32, F32, lambda a, b, c: np.clip(np.nan_to_num(a), 0, 1)),
    ("__float2int_rn(a)", F32, I32, lambda a, b, c: saturated(np.rint(a), I32)),
    ("__float2uint_ru(a)", F32, U32, lambda a, b, c: saturated(np.ceil(a), U32)),
    ("__half2short_rd(a)", F16, I16, lambda a, b, c: saturated(np.floor(a), I16)),
    ("__float2half(a)", F32, F16, lambda a, b, c: a),
    ("__double2half(a)", F64, F16, lambda a, b, c: a),
    ("__floats2bfloat162_rn(b, a).y", F32, BF16, lambda a, b, c: a),
    ("float(a)", F16, F32, lambda a, b, c: a),
    ("__nv_fp8_e4m3(a)", F32, float8_e4m3fn, lambda a, b, c: np.clip(a, -448, 448)),
    ("__nv_fp8_e5m2(a)", F16, float8_e5m2, lambda a, b, c: np.clip(a, -57344, 57344)),
    ("float(a)", float8_e4m3fn, F32, lambda a, b, c: a),
    ("__hadd2_rn(__hmul2_rn({c, a}, {a, b}), {b, c}).y", F16, F16, lambda a, b, c: a * b + c),
    ("__hsub2_rn(__habs2({a, c}), __hneg2({b, a})).x", BF16, BF16, lambda a, b, c: abs(a) + b),
    ("__hmax2_nan({c, a}, {c, b}).y", F16, F16, lambda a, b, c: np.maximum(a, b)),
    ("__hmin2({a, c}, {b, c}).x", BF16, BF16, lambda a, b, c: np.fmin(a, b)),
    ("__hgeu2({c, a}, {c, b}).y", F16, F16, lambda a, b, c: ~(a < b)),
    ("__hlt2_mask({a, b}, {b, a})", BF16, U32, lambda a, b, c: 0xFFFF * (a < b) + 0xFFFF0000 * (b < a)),
]  # fmt: skip

ROUNDED_CASES = [
    (f"__{prefix}{name}_{mode}({operands})", dtype, dtype, exactly(function, dtype, mode))
    for mode in ("rn", "rz", "ru", "rd")
    for prefix, dtype, name, operands, function in [
        ("f", F32, "add", "a, b", lambda a, b, _: a + b),
        ("f", F32, "div", "a, b", lambda a, b, _: a / b),
        ("f", F32, "maf", "a, b, c", lambda a, b, c: a * b + c),
        ("d", F64, "mul", "a, b", lambda a, b, _: a * b),
    ]
] + [
    (f"__{name}_{mode}(a)", source, dtype, exactly(lambda a, b, c: a, dtype, mode))
    for mode in ("rn", "rz", "ru", "rd")
    for name, source, dtype in [("ll2float", I64, F32), ("ull2double", U64, F64), ("float2half", F32, F16)]
] + [("__hfma2({c, a}, {a, b}, {b, c}).y", F16, F16, exactly(lambda a, b, c: a * b + c, F16))]  # fmt: skip

CASES = INTEGER_CASES + SPECIAL_CASES + ROUNDED_CASES

# An instruction, the function that it stands for, its range, and the manual's bound on its relative error.
APPROXIMATIONS = [
    ("ex2.approx.f32", np.exp2, (-126, 127), 2**-22),
    ("rcp.approx.f32", np.reciprocal, (0.01, 100), 2**-23),
    ("rsqrt.approx.f32", lambda x: x**-0.5, (0.01, 100), 2**-22.9),
    ("sqrt.approx.f32", np.sqrt, (0.01, 100), 2**-23),
    ("lg2.approx.f32", np.log2, (4, 100), 2**-22),
    ("sin.approx.f32", np.sin, (1, 2), 2**-20.5),
    ("tanh.approx.f32", np.tanh, (0.01, 4), 2**-11),
]


@functools.cache
def module():
    source = "#include <cuda_fp8.h>\n"
    for index, (expression, source_type, result, _) in enumerate(CASES):
        given, made = (C_TYPES[np.dtype(each).name] for each in (source_type, result))
        pair = "__half2" if source_type is F16 else "__nv_bfloat162"
        source += f"""extern "C" __global__ void case{index}(const {given}* x, {made}* out) {{
            x += threadIdx.x;
            [[maybe_unused]] const {given} a = x[0], b = x[{COUNT}], c = x[{2 * COUNT}];
            out[threadIdx.x] = {expression.replace("{", pair + "{")}; }}"""
    return nvrtc(source, "sm_90")


def draw(dtype, special):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    values = rng.integers(0, 256, (3, COUNT * size), np.uint8).view(dtype)
    if np.issubdtype(dtype, np.integer):
        return values >> rng.integers(0, 8 * size, values.shape).astype(dtype) * (np.arange(COUNT) % 2 == 0)
    ordinary = (rng.normal(size=values.shape) * 2.0 ** rng.integers(-6, 6, values.shape)).astype(dtype)
    if not special:
        return ordinary
    values[:, ::2] = ordinary[:, ::2]
    values[:, :64] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, 2.5, -1.5, 65520, 3e-8], (3, 64))
    return values


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_an_intrinsic_gives_the_exact_result(index):
    _, source, result, reference = CASES[index]
    x, out = draw(source, CASES[index] in SPECIAL_CASES), np.zeros(COUNT, result)
    sim.launch(module(), f"case{index}", 1, COUNT, [x, out])
    expected = reference(*x)
    if np.issubdtype(result, np.integer):
        assert (
            out.tolist() == np.array([int(value) % 2**64 for value in expected], U64).astype(result).tolist()
        )
    else:
        np.testing.assert_array_equal(out.astype(F64), np.array(expected).astype(result).astype(F64))


def applied(instruction, x):
    source = f"""extern "C" __global__ void k(float* x) {{
        asm("{instruction} %0, %0;" : "+f"(x[blockIdx.x * blockDim.x + threadIdx.x])); }}"""
    out = np.array(x, F32)
    sim.launch(nvrtc(source), "k", len(out), 1, [out])
    return out


@pytest.mark.parametrize(("instruction", "function", "span", "bound"), APPROXIMATIONS)
def test_an_approximation_errs_but_within_its_bound(instruction, function, span, bound):
    x = np.linspace(*span, 2000, dtype=F32)
    exact = function(x.astype(F64))
    errors = np.abs(applied(instruction, x) / exact - 1)
    assert bound / 8 < errors.max() <= bound * 1.5


def test_ex2_at_the_ends_of_its_range():
    x = [-np.inf, -1e30, -140, 0, 127, 128, np.inf, np.nan]
    large = [1, 2.0**127, np.inf, np.inf, np.nan]
    np.testing.assert_array_equal(applied("ex2.approx.f32", x), [0, 0, 2.0**-140, *large])
    np.testing.assert_array_equal(applied("ex2.approx.ftz.f32", x), [0, 0, 0, *large])
