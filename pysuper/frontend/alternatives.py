"""What to write instead of a function of NumPy or SciPy that cannot be traced."""

_DATA_SHAPED = ", as the shape of its result depends on the data; use np.where(condition, x, y)"
_FACTORING = "; it iterates or pivots on the data, so compute it outside, and pass its result as an argument"
_FOURIER = "; there are no complex numbers, so multiply by constant matrices of cosines and sines"
_OTHERWISE = "; write it out with simpler functions, or compute it outside and pass its result as an argument"
_NO_NAN = "np.where(np.isnan(x), {}, x)"

# Each is an expression that can be traced, and gives the same for the call in its key.
SPELLINGS = {
    "allclose(x, y)": "np.isclose(x, y).all()",
    "array_equal(x, y)": "(x == y).all()",
    "array_equiv(x, y)": "(x == y).all()",
    "asfortranarray(x)": "x",
    "require(x)": "x",
    "real_if_close(x)": "x",
    "imag(x)": "np.zeros_like(x)",
    "angle(x)": "np.arctan2(0, x)",
    "bincount(i, minlength=n)": "(i[:, None] == np.arange(n)).sum(0)",
    "choose(i % 2, [v, w])": "np.where(i % 2 == 0, v, w)",
    "cov(x)": "(x - x.mean(1, keepdims=True)) @ x.T / (x.shape[1] - 1)",
    "corrcoef(x)": "(x - x.mean(1, keepdims=True)) @ x.T / x.shape[1] / np.outer(x.std(1), x.std(1))",
    "cross(v, w)": "np.roll(v, -1, -1) * np.roll(w, 1, -1) - np.roll(v, 1, -1) * np.roll(w, -1, -1)",
    "cumulative_sum(v)": "np.cumsum(v)",
    "cumulative_prod(v)": "np.cumprod(v)",
    "diagflat(x)": "np.diag(x.ravel())",
    "digitize(v, edges)": "(v[..., None] >= edges).sum(-1)",
    "ediff1d(x)": "np.diff(x.ravel())",
    "fftshift(v)": "np.roll(v, len(v) // 2)",
    "ifftshift(v)": "np.roll(v, -(len(v) // 2))",
    "gradient(v)": "np.concatenate([v[1:2] - v[:1], (v[2:] - v[:-2]) / 2, v[-1:] - v[-2:-1]])",
    "histogram(v, edges)[0]": "((v[:, None] >= edges[:-1]) & (v[:, None] < edges[1:])).sum(0)",
    "insert(v, 1, w)": "np.concatenate([v[:1], w, v[1:]])",
    "diagonal(x)": "np.diagonal(x, 0, -2, -1)",
    "trace(x)": "np.trace(x, 0, -2, -1)",
    "linspace(a, b, n)": "a + (b - a) * np.arange(n) / (n - 1)",
    "nanargmax(x)": f"np.argmax({_NO_NAN.format('-np.inf')})",
    "nanargmin(x)": f"np.argmin({_NO_NAN.format('np.inf')})",
    "nancumsum(x)": f"np.cumsum({_NO_NAN.format(0)})",
    "nancumprod(x)": f"np.cumprod({_NO_NAN.format(1)})",
    "packbits(bits)": "(bits.reshape(-1, 8) << np.arange(7, -1, -1)).sum(-1).astype(np.uint8)",
    "quantile(v, q, method='lower')": "np.sort(v)[int(q * (len(v) - 1))]",
    "percentile(v, p, method='lower')": "np.sort(v)[int(p / 100 * (len(v) - 1))]",
    "ravel_multi_index((i, j), (m, n))": "i * n + j",
    "unravel_index(i, (m, n))": "np.divmod(i, n)",
    "resize(v, n)": "v[np.arange(n) % len(v)]",
    "trapezoid(v)": "((v[1:] + v[:-1]) / 2).sum()",
    "vander(v, n)": "np.stack([v**k for k in range(n - 1, -1, -1)], -1)",
    "bitwise_count(u)": "((u[..., None] >> np.arange(8 * u.itemsize)) & 1).sum(-1)",
    "softmax(v)": "np.exp(v - v.max()) / np.exp(v - v.max()).sum()",
    "log_softmax(v)": "v - np.logaddexp.reduce(v)",
    "logsumexp(v)": "np.logaddexp.reduce(v)",
    "softplus(x)": "np.logaddexp(x, 0)",
}
_BY_NAME = {call.partition("(")[0]: f"; for {call}, write {other}" for call, other in SPELLINGS.items()}
_BY_NAME |= {
    name: advice
    for names, advice in {
        "nonzero flatnonzero argwhere compress extract trim_zeros": _DATA_SHAPED,
        "unique unique_all unique_counts unique_inverse unique_values intersect1d union1d "
        "setdiff1d setxor1d": (
            ", as the shape of its result depends on the data; use np.sort and compare neighbours, or np.isin"
        ),
        "cholesky cond det eig eigh eigvals eigvalsh lstsq matrix_rank pinv qr slogdet svd svdvals "
        "tensorinv tensorsolve polyfit roots": _FACTORING,
        "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn": _FOURIER,
        "apply_along_axis apply_over_axes": "; call the function on the whole array, with axis=",
        "piecewise": "; use np.select or np.where",
        "interp": "; find each interval with np.searchsorted, and blend its two ends",
        "put": "; assign with x[index] = values",
        "place putmask": "; write x = np.where(mask, values, x)",
        "lexsort": "; apply np.argsort(..., kind='stable') to each key in turn, the least significant first",
        "nanmedian nanpercentile nanquantile": "; np.sort puts NaN last, so index that by a count",
        "can_cast common_type min_scalar_type iscomplexobj isrealobj": "; ask it of x.dtype",
        "array2string array_repr array_str save savetxt savez savez_compressed": (
            ", as the values are not known yet; return the array, and do that with the result"
        ),
        "frexp": "; the exponent is np.floor(np.log2(abs(x))) + 1, and the mantissa x / np.exp2(exponent)",
    }.items()
    for name in names.split()
}
_BY_METHOD = {
    "reduce": "; write it with np.sum, np.prod, np.max, np.min, np.any or np.all, or loop over a short axis",
    "accumulate": "; write it with np.cumsum, np.cumprod or np.maximum.accumulate, or loop over a short axis",
    "reduceat": "; reshape equal runs into an axis, and reduce that",
    "at": "; gather the elements, apply the function, and assign them with x[index] = values",
}


def way_round(name: str, method: str = "__call__") -> str:
    """What follows "cannot be traced". The name is bare, such as "svd"; a ufunc may have a method."""
    return _BY_METHOD.get(method) or _BY_NAME.get(name, _OTHERWISE)
