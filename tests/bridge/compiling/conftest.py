import pytest

from tests.support import scoring


@pytest.fixture
def generated(spark):
    """The shared session, with Spark's code generation on, as users have it."""
    with scoring.settings(spark, scoring.GENERATED):
        yield spark
