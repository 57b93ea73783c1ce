import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdose.errors import InputError
from bayesdose.model.expressions import parse_expression

A, B = 0.3, 2.0
CATEGORIES = {"GENE": ("poor", "normal", "rapid")}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-b ** 2", -4),
        ("b ** -1 ** 2", 0.5),
        ("1 / 2 * +b", 1),
        ("EXP(a) + log(b) + sqrt(b)", math.exp(A) + math.log(B) + math.sqrt(B)),
        ("log10(b) + logit(a)", math.log10(B) + math.log(A / (1 - A))),
        ("expit(a) + expit(-1000 * b)", 1 / (1 + math.exp(-A))),
        ("hypot(a, b, 3)", math.hypot(A, B, 3)),
        ("min(3, b, a) + max(a, b)", A + B),
        ("abs(-a) + floor(-a) + sin(a) * cos(b)", A - 1 + math.sin(A) * math.cos(B)),
        ("(a > b) + 2 * (b >= 2) + 4 * (0 < a < 0.2) + 8 * (a != b)", 10),
        ("(a and b) + (0 or b) + (not a)", 2),
        ("log(-a) if a > b else b", B),
        ("a  # the first\n + b", A + B),
    ],
)
def test_values(text, expected):
    assert parse_expression(text).compute({"a": A, "b": B}) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GENE == 'Poor'", [1, 0, 0]),
        ("'rapid' != GENE", [1, 1, 0]),
        ("GENE in ('poor', 'rapid')", [1, 0, 1]),
        ("GENE not in ['normal']", [1, 0, 1]),
    ],
)
def test_categories(text, expected):
    expression = parse_expression(text, categories=CATEGORIES)
    assert expression.compute({"GENE": np.arange(3)}).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "no function"),
        ("a.real", "not allowed"),
        ("a[0]", "not allowed"),
        ("(lambda: 1)()", "not allowed"),
        ("[a for a in b]", "not allowed"),
        ("(a := 1)", "not allowed"),
        ("f'{a}'", "not allowed"),
        ("1j", "not allowed"),
        ("exp(x=a)", "not allowed"),
        ("a ^ 2", r"a \*\* b"),
        ("0,75 * a", "decimals with a point"),
        ("exp(0,5)", "takes 1"),
        ("ln(a)", "Write 'log'"),
        ("a +", "cannot be read"),
        ("a\0", "cannot be read"),
        ("", "empty"),
        ("a + 1 / 0", "undefined"),
        ("9 ** 9 ** 9 ** 9", "infinite"),
        ("0x" + "f" * 3900, "infinite"),
        ("-" * 3000 + "a", "nested"),
        ("a" + "+a" * 1500, "nested"),
        ("a+" * 10**6, "limit is 4,000"),
        ("2 * GENE", "is a category"),
        ("GENE == 1", "Quote"),
        ("GENE == 'pour'", "Write 'poor'"),
        ("a == 'poor'", "lists its categories"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_refusals(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_expression(text, categories=CATEGORIES)


def test_it_is_a_value():
    expression = parse_expression("a * exp(b) + log(2)")
    assert expression.names == {"a", "b"}
    assert {pickle.loads(pickle.dumps(expression))} == {parse_expression(expression.text)}


ARITHMETIC = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(["<", ">=", "==", "-"]), inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("max(-{}, {} / b)".format, inner, inner),
    ),
    max_leaves=12,
)


@given(ARITHMETIC)
def test_it_agrees_with_python(text):
    scope = {"a": A, "b": B}
    assert parse_expression(text).compute(scope) == eval(text, dict(scope))


TOKENS = "a GENE 'poor' 0 1e308 ( ) [ ] , + - * ** / < == in not and if else exp min . = \n #"


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@given(st.text() | st.lists(st.sampled_from(TOKENS.split(" ")), max_size=9).map(" ".join))
def test_any_text_is_read_or_refused(text):
    try:
        expression = parse_expression(text, "Here", categories=CATEGORIES)
    except InputError as error:
        assert error.where == "Here"
    else:
        assert expression.compute(dict.fromkeys(expression.names, 1.0)).shape == ()
