import os
import time

import numpy as np
import pytest

from bayesdose import parallel
from bayesdose.errors import InputError, NoAnswerError
from bayesdose.parallel import batches, map_ordered


def test_batches_cover_every_index_once():
    assert batches(5, 2) == [range(2), range(2, 4), range(4, 5)]
    assert batches(0, 2) == []


def test_short_work_stays_in_this_process():
    seen = []
    results = map_ordered(lambda _: os.getpid(), range(3), progress=lambda *both: seen.append(both))
    assert list(results) == [os.getpid()] * 3
    assert seen == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.slow
def test_long_work_moves_to_other_processes_and_keeps_its_order(monkeypatch):
    monkeypatch.setattr(parallel, "_WORTH_WORKERS_S", 0.02)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)

    def work(item):
        time.sleep(0.002 * (10 - item))
        return item, os.getpid()

    items, processes = zip(*map_ordered(work, range(10)), strict=True)
    assert items == tuple(range(10))
    assert processes[0] == os.getpid() != processes[-1]


@pytest.mark.slow
def test_items_are_taken_only_as_they_are_needed():
    items = iter(range(1000))
    assert next(map_ordered(abs, items, workers=2)) == 0
    assert next(items) < 10


@pytest.mark.slow
def test_an_error_in_a_worker_arrives_as_itself():
    def work(item):
        raise InputError(f"Item {item}", "it is wrong", "Mend it")

    with pytest.raises(InputError, match="Item 0: it is wrong"):
        list(map_ordered(work, range(3), workers="2"))


@pytest.mark.slow
def test_a_worker_that_dies_is_reported():
    with pytest.raises(NoAnswerError, match="memory"):
        list(map_ordered(os._exit, [1], workers=np.int64(2)))


@pytest.mark.parametrize("workers", [0, "-1", "--1", "many", 1.5])
def test_bad_workers_are_refused(workers):
    with pytest.raises(InputError, match="Workers"):
        list(map_ordered(abs, [1], workers=workers))
