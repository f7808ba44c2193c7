"""The cache's bounds and lifetimes, without Spark."""

import gc

from hypothesis import given
from hypothesis import strategies as st

from spark_dist.cluster.reuse.cache import MOST_ENTRIES, ORPHAN_SECONDS, Cache, Entry, owned_by


class Frame:
    pass


class Bench:
    def __init__(self):
        self.now, self.released = 0.0, []
        self.cache = Cache(lambda: self.now)

    def put(self, key, owner, nbytes=1, idle=100.0, most=100):
        entry = Entry(key, None, lambda: self.released.append(entry), idle, nbytes)
        entry.add_owner(owner)
        self.cache.put(entry, most)
        return entry

    def wait(self, seconds):
        self.cache.sweep()
        self.now += seconds
        self.cache.sweep()
        return [entry.key for entry in self.released]


@given(st.lists(st.integers(0, 120), max_size=20))
def test_the_newest_entries_within_the_bounds_stay_and_the_others_are_released_once(sizes):
    bench, frame = Bench(), Frame()
    entries = [bench.put(key, frame, size) for key, size in enumerate(sizes)]
    expected = []
    for key, size in reversed(list(enumerate(sizes))):
        if size <= 100:
            if len(expected) == MOST_ENTRIES or size + sum(sizes[one] for one in expected) > 100:
                break
            expected.append(key)
    assert [key for key in range(len(sizes)) if bench.cache.take(key)] == sorted(expected)
    released = sorted(entry.key for entry in bench.released)
    assert released == [entry.key for entry in entries if entry.key not in expected]


def test_an_entry_in_use_is_neither_shared_nor_released():
    bench = Bench()
    entry = bench.put("rows", Frame())
    assert (bench.cache.take("rows"), bench.cache.take("rows")) == (entry, None)
    assert bench.wait(1000) == []


def test_entries_go_with_their_frames_or_when_idle():
    bench, users, other = Bench(), Frame(), Frame()
    with owned_by(users), owned_by(Frame()):
        bench.put("derived", Frame())
    bench.put("held", other)
    bench.put("temporary", Frame())
    gc.collect()
    assert bench.wait(ORPHAN_SECONDS - 1) == []
    assert bench.wait(2) == ["temporary"]
    del users
    assert bench.wait(ORPHAN_SECONDS + 1) == ["temporary", "derived"]
    assert bench.wait(100) == ["temporary", "derived", "held"]
