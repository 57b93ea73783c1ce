import numpy as np
import pandas as pd
import pytest

from bayesdose.errors import InputError
from bayesdose.events.reading import read_events
from bayesdose.model.loading import load_model
from tests.events.models import assert_same, codes, read

HEADER = "ID,TIME,EVID,AMT,DV|"


def test_two_blocks_of_one_timeline_are_one_subject():
    events = read(HEADER + "A,0,1,100,|A,2,0,,5|B,0,1,100,|A,12,1,100,|A,14,0,,7")
    assert (events.ids, events.time.tolist()) == (("A", "B"), [0, 2, 12, 14, 0])


def test_a_reused_id_is_refused_with_both_blocks_and_the_remedy():
    with pytest.raises(InputError, match=r"ID A.*rows 2 to 3 and rows 5 to 6.*another ID.*EVID 3"):
        read(HEADER + "A,0,1,100,|A,2,0,,5|B,0,1,100,|A,0,1,200,|A,3,0,,7")


@pytest.mark.parametrize(
    "table",
    [
        HEADER + "A,0,1,100,|A,2,0,,|A,0,1,100,|A,2,0,,",
        HEADER + "A,8,1,100,|A,10,0,,5|A,8.25,1,100,|A,11,0,,6",
        HEADER + "A,0,0,,1|A,2,0,,5|B,0,0,,1|A,0,0,,2|A,3,0,,6",
        HEADER + "A,0,1,100,|A,2,0,,5|B,0,1,100,|A,0,0,,2",
        "ID,TIME,AMT,DV,OCC|A,0,100,,1|A,1,,5,1|A,4,,3,1|A,2,,6,2|A,5,,2,2",
    ],
)
def test_a_clock_that_starts_again_is_refused(table):
    with pytest.raises(InputError, match="seems to start again without a reset"):
        read(table)


@pytest.mark.parametrize(
    ("table", "times"),
    [
        (HEADER + "A,0,1,1,|A,12,1,1,|B,0,1,1,|A,0,0,,1|A,13,0,,5|B,1,0,,2", [0, 0, 12, 13, 0, 1]),
        (HEADER + "A,0,1,1,|A,2,0,,5|A,20,0,,3|A,12,1,1,|A,14,0,,6", [0, 2, 12, 14, 20]),
        (HEADER + "A,0,1,1,|A,2,0,,5|A,8,0,,3|A,0,0,,|A,4,0,,", [0, 0, 2, 4, 8]),
        (HEADER + "A,0,1,1,|A,9,0,,5|A,0,4,1,|A,5,0,,3|A,2,0,,4", [0, 9, 0, 2, 5]),
        (HEADER + "A,0,4,1,|A,-1,0,,0|A,2,0,,4", [-1, 0, 2]),
    ],
)
def test_rows_of_one_history_are_sorted(table, times):
    events = read(table)
    assert events.time.tolist() == times
    assert "rows-sorted" in codes(events)


def test_a_row_that_could_be_on_either_side_of_a_reset_is_refused():
    with pytest.raises(InputError, match=r"row 4.*earlier than the reset in row 3"):
        read(HEADER + "A,0,1,1,|A,100,4,1,|A,2,0,,5")


@pytest.mark.parametrize("name", ["theophylline", "phenobarbital", "sparse-vancomycin"])
@pytest.mark.parametrize("arrange", ["shuffled", "reversed", "doses first", "by time"])
def test_real_tables_in_another_order_give_the_same_events(workloads, name, arrange):
    model = load_model(workloads / f"{name}.toml")
    frame = pd.read_csv(workloads / f"{name}.csv", dtype=str).astype({"TIME": float})
    frame = frame.drop_duplicates(["ID", "TIME"])
    moved = {
        "shuffled": frame.sample(frac=1, random_state=np.random.default_rng(1)),
        "reversed": frame[::-1],
        "doses first": frame.sort_values("EVID", ascending=False, kind="stable"),
        "by time": frame.sort_values("TIME"),
    }[arrange]
    events = read_events(moved, model)
    in_order = frame.iloc[np.argsort([events.ids.index(id) for id in frame.ID], kind="stable")]
    assert_same(events, read_events(in_order, model))
