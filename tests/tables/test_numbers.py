import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdose.errors import InputError
from bayesdose.tables.numbers import decimal_mark, parse_level, parse_number, split_number


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(" 12.5 ", 12.5), ("12,5", 12.5), ("0,125", 0.125), ("1.250", 1.25), (".5", 0.5)],
        *[("1,250.5", 1250.5), ("1.250,5", 1250.5), ("1,250,000", 1.25e6), ("1 250", 1250)],
        *[("1'250", 1250), ("−2", -2), ("+1E-3", 0.001), ("1234,567", 1234.567), ("１２", 12)],
    ],
)
def test_spellings(text, value):
    assert parse_number(text, "x") == value


@pytest.mark.parametrize(
    "text", ["", "nan", "inf", "1_0", "1,25,0", "1.2.3", "12 5", "1-2", "5%", "1e400", "9" * 500]
)
def test_what_is_not_one_number(text):
    with pytest.raises(InputError, match=r"^x: "):
        parse_number(text, "x")


@pytest.mark.parametrize(
    ("text", "decimal"), [("1,250", "."), ("1.250", ","), ("1,250", None), ("1.250", None)]
)
def test_three_digits_after_the_other_mark_are_ambiguous(text, decimal):
    with pytest.raises(InputError, match="ambiguous"):
        parse_number(text, "x", decimal)


def test_the_mark_is_settled_only_by_numbers_that_read_one_way():
    assert decimal_mark(["1,250", "1.250", "9.2.2026"], None) is None
    assert decimal_mark(["1.250", "<0,5"]) == ","
    assert decimal_mark(["0,5", "0.5"]) == "."


def test_levels():
    assert [parse_level(text, "x") for text in ("<2", ">= 80", "3")] == [(2, 1), (80, -1), (3, 0)]
    value, censor = parse_level("blq", "x")
    assert math.isnan(value) and censor == 1


def test_a_number_is_split_from_its_unit():
    assert split_number("1 250,5mg") == ("1 250,5", "mg")
    assert split_number("<2 mg/L") == ("<2", "mg/L")
    assert split_number("mg") == ("", "mg")


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_reads_back_with_either_mark(value):
    assert parse_number(repr(value), "x") == value
    assert parse_number(repr(value).replace(".", ","), "x", ",") == value
