import pytest

from spark_dist.bridge.registry import estimators
from spark_dist.clustering import KMeans


@pytest.mark.parametrize("module", ["job", "clustering"])
def test_a_users_subclass_is_not_registered(module):
    before = estimators()
    type("KMeans", (KMeans,), {"spec": KMeans.spec, "__module__": module})
    assert estimators() == before
