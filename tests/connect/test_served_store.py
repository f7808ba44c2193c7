"""Where the ranks of a Connect session prefer to run. It needs no server."""

import pyspark
import pytest

from spark_dist.cluster.planning.assignment import Assignment, Partition

pytestmark = pytest.mark.skipif(pyspark.__version__ < "4", reason="needs Spark 4.0")


@pytest.mark.parametrize(
    ("holders", "executors", "expected"),
    [("abab", 2, "abab"), ("aaaa", 2, "aa--"), ("aaab", 4, "a--b"), ("aaa", 2, "aa-")],
)
def test_no_executor_is_preferred_by_more_than_its_share(holders, executors, expected):
    from spark_dist.cluster.backends.connect.served_store import preferred_executors

    stored = [Partition(index, holder, []) for index, holder in enumerate(holders)]
    assignments = [Assignment("", [(one.index, 0)]) for one in stored]
    assert "".join(preferred_executors(stored, assignments, executors)) == expected
