"""SciPy's sparse matrices in kernels, against SciPy."""

import numpy as np
import pytest
from scipy import sparse

import treadle as tr


def products(a, b, x, m):
    return (
        a @ x + (2 * a - b / 4).dot(x) + (-a @ b.T @ b) @ x + (x[:4] @ b)[1:],
        (a @ m).ravel(),
        (m.T @ a.T).ravel(),
    )


@tr.kernel
def multiply(out, a, b, x, m):
    out[0, :4], out[1], out[2] = products(a, b, x, m)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("one", "other"),
    [
        (sparse.coo_array, sparse.csc_matrix),
        pytest.param(sparse.dia_matrix, sparse.lil_array, marks=pytest.mark.exhaustive),
    ],
)
def test_products_in_several_formats(one, other, device):
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 4, 5)) * (rng.random((2, 4, 5)) < 0.5)
    given = one(first * 1j), other(second), rng.random(5), rng.random((5, 2))
    out = tr.zeros((3, 8), complex, device=device)
    multiply.over(1)(out, *tr.to(given, device))
    for found, wanted in zip(tr.to(out, "cpu"), products(*given), strict=True):
        np.testing.assert_allclose(found[: len(wanted)], wanted)


def test_a_star_is_a_product_only_for_the_matrix_classes():
    @tr.kernel
    def star(out, a, x):
        out[:] = a * x

    out, dense = np.zeros(2), np.array([[1.0, 2], [0, 3]])
    star.over(1)(out, sparse.csr_matrix(dense), np.ones(2))
    assert out.tolist() == [3, 3]
    with pytest.raises(tr.CompileError, match=r"\*"):
        star.over(1)(out, sparse.csr_array(dense), np.ones(2))
    with pytest.raises(ValueError, match="2 columns meets 3 rows"):
        star.over(1)(out, sparse.csr_matrix(dense), np.ones(3))


def test_a_kernel_still_reads_and_writes_the_fields():
    @tr.kernel
    def scale_rows(a):
        row = tr.index()
        with tr.owned():
            a.data[a.indptr[row] : a.indptr[row + 1]] *= row + a.shape[1]

    a = sparse.csr_matrix([[1.0, 2], [0, 3]])
    scale_rows.over(2)(a)
    assert a.toarray().tolist() == [[2, 4], [0, 9]]
