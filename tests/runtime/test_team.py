"""Every task runs once, whoever is awake and however many callers there are."""

import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from many_threads import threads

from plboost.runtime.team import share_out
from plboost.runtime.threads import in_parallel


@numba.njit(nogil=True, _nrt=False, boundscheck=True)
def note(task, member, runs, members, steps):
    total = 1.0
    for _ in range(steps):
        total = total**0.5 + 1
    runs[task] += total > 0
    members[task] = member


def members_of(tasks, steps=0, room=None):
    runs, members = np.zeros((2, room or tasks), np.int64)
    share_out(note, tasks, runs, members, steps)
    assert (runs == 1).all()
    return set(members.tolist())


@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_task_runs_once_for_callers_at_once(count):
    def call(seed):
        random = np.random.default_rng(seed)
        return set().union(*(members_of(*map(int, random.integers(1, [20, 3000]))) for _ in range(300)))

    with threads(count), ThreadPoolExecutor(3) as pool:
        assert set().union(*pool.map(call, range(3))) <= set(range(count))


def test_members_wake_after_sleeping():
    with threads(5):
        seen = members_of(2)
        for _ in range(200):
            time.sleep(0.002)
            seen |= members_of(40, 100_000)
            if len(seen) == 5:
                break
    assert seen == set(range(5))


def test_a_task_out_of_bounds_fails_its_call_and_no_later_one():
    with threads(2):
        with pytest.raises(IndexError):
            members_of(9, room=8)
        assert members_of(9)


def test_the_pool_keeps_order_and_passes_on_an_error():
    with threads(2):
        assert in_parallel(lambda part: part * part, 50) == [part * part for part in range(50)]
        with pytest.raises(ZeroDivisionError):
            in_parallel(lambda part: 1 / (part - 30), 50)
