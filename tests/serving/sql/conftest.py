import pytest

from spark_dist.utils.sql_conf import ANSI, DEFAULTS, TIME_ZONE
from tests.serving.sql.table import ZONE
from tests.support import sql_settings

_SETTINGS = {
    ANSI: "false",
    TIME_ZONE: ZONE,
    **{name: values[0] for name, values in DEFAULTS.items()},
    "spark.sql.ansi.enforceReservedKeywords": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.lateralColumnAlias.enableImplicitResolution": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # These two change results, as the manual says: they drop a cast to float, and a change of case.
    "spark.sql.optimizer.excludedRules": ",".join(
        f"org.apache.spark.sql.catalyst.optimizer.Simplify{name}"
        for name in ("Casts", "CaseConversionExpressions")
    ),
    # It would compute what several expressions share even for the rows that they leave out.
    "spark.sql.subexpressionElimination.enabled": "false",
}


@pytest.fixture
def spark(spark):
    """The shared session with these settings, which a test may change. They are put back."""
    with sql_settings.applied(spark, _SETTINGS):
        yield spark
