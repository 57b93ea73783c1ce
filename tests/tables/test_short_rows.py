import pytest

from bayesdose import InputError, read_events
from tests.engine.reference import base_model

LEVELS = "".join(f"1,{time},,5\n" for time in range(1, 25))


def read(tmp_path, text):
    (tmp_path / "events.csv").write_text(text)
    return read_events(tmp_path / "events.csv", base_model())


@pytest.mark.parametrize("dose", ["1,0,100,\n", "1,0,100,.\n", "1,0,100,0\n"])
def test_a_row_that_lost_a_cell_is_not_read_as_a_dose(tmp_path, dose):
    with pytest.raises(InputError, match="row 27: it has 3 cells, and the header has 4"):
        read(tmp_path, f"ID,TIME,AMT,DV\n{dose}{LEVELS}1,30,4.2\n")


def test_empty_cells_may_be_left_off_as_a_habit(tmp_path):
    events = read(tmp_path, f"ID,TIME,AMT,DV\n1,0,100\n{LEVELS}1,30,100\n")
    assert events.amount.sum() == 200
