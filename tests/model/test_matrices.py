import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdose.errors import InputError
from bayesdose.model.matrices import check_correlation, root, split_covariance, square


def check(ab, ac, bc):
    return check_correlation(square([[1], [ab, 1], [ac, bc, 1]], 3, "Here"), "abc", "Here")


def test_valid_pairs_can_make_an_invalid_whole():
    with pytest.raises(InputError, match="more than rounding"):
        check(0.9, 0.9, -0.9)


def test_a_matrix_broken_by_rounding_is_told_apart_and_not_repaired():
    assert [finding.code for finding in check(0.706, 0.706, 0)] == ["nearly_singular_covariance"]
    with pytest.raises(InputError, match="rounding of its entries could explain"):
        check(0.71, 0.71, 0)
    with pytest.raises(InputError, match="more than rounding"):
        check(0.7155, 0.7155, 0)


def test_a_singular_matrix_names_the_effects_that_are_tied():
    (finding,) = check(1, 0, 0)
    assert finding.code == "singular_covariance"
    assert "a, b are" in finding.message
    assert check(0.5, 0.2, -0.1) == []


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[1, 0.2], [0.3, 1]], "not symmetric"),
        ([[1, 0, 2], [0, 2, 1]], "not 2 by 2"),
        ([[1], [1.2, 1]], "outside -1 to 1"),
        ([[-1], [0, 1]], "negative"),
        ([[0], [0.1, 1]], "no variance"),
    ],
)
def test_invalid_covariances(rows, cause):
    with pytest.raises(InputError, match=cause):
        split_covariance(square(rows, 2, "Here"), "ab", "Here")


def test_a_covariance_is_not_taken_for_a_correlation():
    with pytest.raises(InputError, match="give them as `covariance`"):
        check_correlation(np.diag([0.09, 0.04]), "ab", "Here")


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_any_true_covariance_passes_at_any_scale_and_rank(seed, rank):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(4, rank)) * 10 ** rng.uniform(-6, 6, (4, 1))
    covariance = factor @ factor.T
    sd, correlation, _ = split_covariance(square(covariance.tolist(), 4, ""), "abcd", "")
    lower = root(covariance)
    np.testing.assert_allclose(lower @ lower.T / np.outer(sd, sd), correlation, atol=1e-10)
