"""Which column of a table is which."""

from collections.abc import Collection
from dataclasses import dataclass

from bayesdose.errors import InputError
from bayesdose.model.definition import Model
from bayesdose.tables.table import Table, split_heading
from bayesdose.units import convertible

# Other names, mostly Monolix's. One counts only where the column's own name is absent.
_OTHER_NAMES = {
    "ID": ("SUBJECT", "SUBJ", "SUBJID", "USUBJID", "SUBJECT_ID", "PATIENT", "PATIENT_ID"),
    "TIME": ("DATETIME", "DATE_TIME", "DATE/TIME"),
    "DATE": ("DAT1", "DAT2", "DAT3"),
    "TIMEZONE": ("TIME_ZONE", "TZ"),
    "EVID": ("EVENT_ID",),
    "AMT": ("AMOUNT", "DOSE", "DOSE_AMOUNT"),
    "RATE": ("INFUSION_RATE",),
    "DUR": ("TINF", "DURATION", "INFUSION_DURATION", "INFUSION_TIME"),
    "CMT": ("ADM", "ADMINISTRATION_ID", "ADMID", "COMPARTMENT", "ROUTE"),
    "II": ("INTERDOSE_INTERVAL", "INTERVAL", "TAU"),
    "ADDL": ("ADDITIONAL_DOSES",),
    "SS": ("STEADY_STATE",),
    "DV": ("Y", "OBSERVATION", "CONC", "CONCENTRATION", "LEVEL"),
    "MDV": ("IGNORED_OBSERVATION",),
    "DVID": ("YTYPE", "OBSERVATION_ID", "OBSID", "OBSERVATION_TYPE"),
    "CENS": ("CENSORING", "CENSORED"),
    "BLQ": ("BQL", "BLOQ"),
    "LLOQ": ("LOQ",),
    "LIMIT": (),
    "OCC": ("OCCASION",),
    "IGNORE": ("IGNORED_LINE",),
    "COMMENT": ("COMMENTS", "NOTE", "NOTES"),
}
STANDARD = tuple(_OTHER_NAMES)
_KINDS_OF_UNIT = ("h", "mg", "mg/h", "mg/L", "mmol/L", "cm", "mL/min", "U")


@dataclass(frozen=True, slots=True)
class Heading:
    index: int
    unit: str | None


class Names:
    """The names that a table for this model may use."""

    def __init__(self, model: Model) -> None:
        covariates = {split_heading(each.name)[0]: each.name for each in model.covariates}
        # Name as it is compared -> the columns that it stands for.
        self.own = {name: {name} for name in STANDARD}
        for key, name in covariates.items():
            self.own.setdefault(key, set()).add(name)
        self.other = {
            other: self.own[name]
            for name, others in _OTHER_NAMES.items()
            for other in others
            if other not in covariates
        }

    def knows(self, cell: str) -> bool:
        name, _ = self._split(cell)
        return name in self.own or name in self.other

    def find(self, table: Table) -> dict[str, Heading]:
        split = [self._split(cell) for cell in table.header]
        found: dict[str, Heading] = {}
        for names in (self.own, self.other):
            settled: Collection[str] = set(found)
            for index, (key, unit) in enumerate(split):
                for name in sorted(names.get(key, set()).difference(settled)):
                    if name in found:
                        first, second = table.header[found[name].index], table.header[index]
                        raise InputError(
                            table.where,
                            f"the columns {first!r} and {second!r} could both be {name}",
                            f"Name one of them {name}, and the other something else",
                        )
                    found[name] = Heading(index, unit)
        return found

    def _split(self, cell: str) -> tuple[str, str | None]:
        """Also split off a unit that has no brackets, as in `AMT_mg` or `Conc mg/L`."""
        name, unit = split_heading(cell)
        if unit is None and name not in self.own and name not in self.other:
            words = cell.replace("_", " ").replace(",", " ").split()
            for count in (1, 2):
                stem, suffix = split_heading(" ".join(words[:-count]))[0], "/".join(words[-count:])
                if (stem in self.own or stem in self.other) and is_unit(suffix):
                    return stem, suffix
        return name, unit


def is_unit(text: str) -> bool:
    return any(convertible(text, kind) for kind in _KINDS_OF_UNIT)
