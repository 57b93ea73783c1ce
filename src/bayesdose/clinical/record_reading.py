"""A record from any of its sources."""

from bayesdose.clinical.record import Record
from bayesdose.clinical.record_building import build_record
from bayesdose.documents import read_document


def read_record(source, *, now=None, timezone=None, drug=None, patient_id=None):
    if isinstance(source, Record):
        return source
    if isinstance(source, dict):
        return build_record(source, now=now)
    return build_record(read_document(source), str(source), now)
