import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from pysuper.ir._core import Index

EXTENTS = (4, 6, 1)
a, b, c = map(Index.axis, range(3))

# An expression is a function of three coordinates, which may be ints or axes.
expressions = st.recursive(
    st.integers(0, 2).map(lambda axis: lambda point: point[axis]),
    lambda inner: st.one_of(
        st.builds(lambda f, g: lambda point: f(point) + g(point), inner, inner),
        st.builds(lambda f, n: lambda point: f(point) + n, inner, st.integers(-7, 7)),
        st.builds(lambda f, n: lambda point: f(point) * n, inner, st.integers(-6, 12)),
        st.builds(lambda f, n: lambda point: f(point) // n, inner, st.integers(1, 12)),
        st.builds(lambda f, n: lambda point: f(point) % n, inner, st.integers(1, 12)),
    ),
)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(expressions)
def test_an_index_keeps_its_value_and_range_when_simplified(expression):
    index = expression((a, b, c))
    for form in (index, index.simplify(EXTENTS)):
        low, high = form.range(EXTENTS)
        for point in itertools.product(*map(range, EXTENTS)):
            assert form.substitute(point) == Index(expression(point))
            assert low <= expression(point) <= high


def test_the_range_of_permuted_digits_is_exact():
    index = (a % 2 * 4 + a // 2 % 4 + a // 8 * 8).simplify([4096])
    assert index.range([4096]) == (0, 4095)


def test_a_reshape_and_its_inverse_cancel():
    flat = 6 * a + b
    row, column = flat // 8, flat % 8
    assert ((8 * row + column).simplify(EXTENTS) // 6).simplify(EXTENTS) == a


def test_a_low_digit_leaves_a_quotient():
    assert ((6 * a + b) // 12).simplify(EXTENTS) == a // 2
    assert ((6 * a + b) % 12).simplify(EXTENTS) == 6 * (a % 2) + b
