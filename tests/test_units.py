import pint
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdose.errors import InputError
from bayesdose.units import MOLAR_MASS, convert, convertible, quantity


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("1 g", "mg", 1000),
        ("1000MG", "mg", 1000),
        ("  1,5 g ", "mg", 1500),
        ("1 250 mg", "mg", 1250),
        ("250 mcg", "mg", 0.25),
        ("250 \u00b5g", "mg", 0.25),
        ("250 \u03bcg", "mg", 0.25),
        ("22.4 MCG/ML", "mg/L", 22.4),
        ("8 ng / mL", "ug/L", 8),
        ("154 lbs", "kg", 154 * 0.45359237),
        ("154 [lb_av]", "kg", 154 * 0.45359237),
        ("7 lb 8 oz", "kg", 7.5 * 0.45359237),
        ("5 ft 10 in", "cm", 177.8),
        ("5'10\"", "cm", 177.8),
        ("1.65 m", "cm", 165),
        ("1 h 30 min", "h", 1.5),
        ("90 mins.", "h", 1.5),
        ("28 weeks 3 days", "days", 199),
        ("62 years old", "years", 62),
        ("6 months", "years", 0.5),
        ("100 mL/min", "L/h", 6),
        ("90 mL/min/1.73 m²", "mL/min/1.73m2", 90),
        ("90 mL/min/{1.73_m2}", "mL/min/1.73m2", 90),
        ("1.7 m^2", "m2", 1.7),
        ("400 mg·h/L", "mg*h/L", 400),
        ("400 mg.h/L", "mg*h/L", 400),
        ("400 mcg hr/mL", "mg*h/L", 400),
        ("400 mg/L*h", "mg*h/L", 400),
        ("60 mg/kg per day", "mg/kg/h", 2.5),
        ("2 mM", "umol/L", 2000),
        ("2 mm", "cm", 0.2),
        ("30%", "%", 30),
        ("0.5 1/h", "1/day", 12),
        ("2.5 INR", "inr", 2.5),
    ],
)
def test_spellings(text, unit, expected):
    assert quantity(text, unit) == pytest.approx(expected, rel=1e-12)


def test_the_table_agrees_with_pint():
    registry = pint.UnitRegistry()
    for family in (
        "kg g mg ug ng pg lb oz",
        "mol mmol umol nmol pmol",
        "L dL mL uL",
        "s min hour day week month year",
        "m cm mm inch ft",
        "kPa mmHg",
        "mg*hour/L ug*min/mL",
    ):
        first, *others = family.split()
        for unit in others:
            expected = registry.Quantity(3.0, unit).to(first).magnitude
            assert convert(3.0, unit, first) == pytest.approx(expected, rel=1e-12)


def test_moles_need_a_molar_mass():
    assert quantity("88.4 µmol/L", "mg/dL", molar_mass=MOLAR_MASS["creatinine"]) == 1
    vancomycin = quantity("1 mg/L", "umol/L", molar_mass=MOLAR_MASS["vancomycin"])
    assert vancomycin == pytest.approx(0.69, abs=5e-4)
    with pytest.raises(InputError, match="molar mass"):
        quantity("88.4 umol/L", "mg/dL")


def test_a_converted_limit_is_met_exactly():
    assert all(convert(mg / 1000, "g", "mg") == mg for mg in range(50, 5000, 50))


@pytest.mark.parametrize(
    ("text", "unit", "cause"),
    [
        ("1000", "mg", "no unit"),
        ("mg", "mg", "no number"),
        ("1,250 mg", "mg", "ambiguous"),
        ("1 h", "mg", "cannot be converted"),
        ("15 mg/kg", "mg", "cannot be converted"),
        ("90 mL/min/1.73m2", "mL/min", "cannot be converted"),
        ("1 gk", "kg", "unknown"),
        ("500-750 mg", "mg", "unknown"),
        ("2 x 500 mg", "mg", "unknown"),
        ("1 g 12 h", "mg", "unknown"),
        ("<2 mg/L", "mg/L", "not a number"),
        ("1e308 kg", "ng", "too large"),
        ("1" * 1000, "mg", "characters"),
    ],
)
def test_refusals(text, unit, cause):
    with pytest.raises(InputError, match=cause):
        quantity(text, unit)


def test_kinds_do_not_cancel():
    assert not convertible("mg/kg", "%")
    assert not convertible("mg/kg", "L/L")


@given(st.text() | st.text("0123456789.,e mgkLh/*'\"-^[]µ%", max_size=16))
def test_any_text_is_read_or_refused(text):
    try:
        assert isinstance(quantity(text, "mg"), float)
    except InputError as error:
        assert error.remedy
