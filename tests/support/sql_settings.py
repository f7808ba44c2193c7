"""Sets of the SQL settings that change names, casts, case, saved files or Arrow's batches.

A release of Spark ignores those that it lacks. `SPARK_DIST_TEST_SQL` names a set for every test.
"""

import contextlib


def _settings(text):
    return dict(f"spark.sql.{line}".split("=") for line in text.split())


STRICT = _settings("""
    parser.quotedRegexColumnNames=true
    caseSensitive=TRUE
    ansi.enabled=true
    ansi.doubleQuotedIdentifiers=true
    ansi.enforceReservedKeywords=true
    parser.escapedStringLiterals=true
    variable.substitute=true
    storeAssignmentPolicy=STRICT
    decimalOperations.allowPrecisionLoss=false
    lateralColumnAlias.enableImplicitResolution=false
    crossJoin.enabled=false
    session.timeZone=Asia/Kathmandu
    timestampType=TIMESTAMP_NTZ
    datetime.java8API.enabled=true
    parquet.compression.codec=zstd
    execution.arrow.useLargeVarTypes=true
    execution.arrow.compression.codec=zstd
    execution.arrow.maxRecordsPerBatch=37
    execution.arrow.pyspark.enabled=true
    execution.arrow.pyspark.validateSchema.enabled=true
    execution.pandas.convertToArrowArraySafely=true
    execution.pandas.structHandlingMode=row
    execution.pythonUDF.pandas.preferIntExtensionDtype=true
    execution.pythonUDF.mapInBatch.legacy.acceptAnyIterable.enabled=false
""")
LEGACY = _settings("""
    parser.quotedRegexColumnNames=true
    caseSensitive=false
    ansi.enabled=false
    variable.substitute=false
    storeAssignmentPolicy=LEGACY
    session.timeZone=America/St_Johns
    jsonGenerator.ignoreNullFields=false
    function.concatBinaryAsString=true
    sources.default=json
    files.maxRecordsPerFile=50
    parquet.compression.codec=lz4
    parquet.binaryAsString=true
    parquet.writeLegacyFormat=true
    legacy.sizeOfNull=true
    legacy.doLooseUpcast=true
    legacy.raiseErrorWithoutErrorClass=true
    legacy.identifierClause=true
    legacy.allowNegativeScaleOfDecimal=true
    legacy.castComplexTypesToString.enabled=true
    legacy.charVarcharAsString=true
    legacy.createEmptyCollectionUsingStringType=true
    legacy.exponentLiteralAsDecimal.enabled=true
    legacy.execution.pandas.groupedMap.assignColumnsByName=false
    execution.arrow.maxRecordsPerBatch=0
    execution.arrow.pyspark.enabled=false
    execution.pandas.convertToArrowArraySafely=false
    execution.pyspark.binaryAsBytes=false
""")
SETS = {"strict": STRICT, "legacy": LEGACY}


@contextlib.contextmanager
def applied(spark, settings):
    before = {name: spark.conf.get(name, None) for name in settings}
    try:
        for name, value in settings.items():
            spark.conf.set(name, value)
        yield
    finally:
        for name, value in before.items():
            if value is None:
                spark.conf.unset(name)
            else:
                spark.conf.set(name, value)
