"""The settings that change what a `SQLTransformer` computes. A fit records them for serving."""

ANSI = "spark.sql.ansi.enabled"
TIME_ZONE = "spark.sql.session.timeZone"

DOUBLE_QUOTES = "spark.sql.ansi.doubleQuotedIdentifiers"
ESCAPES = "spark.sql.parser.escapedStringLiterals"
EXPONENTS = "spark.sql.legacy.exponentLiteralAsDecimal.enabled"
NEGATIVE_SCALES = "spark.sql.legacy.allowNegativeScaleOfDecimal"
PRECISION_LOSS = "spark.sql.decimalOperations.allowPrecisionLoss"
QUOTED_PATTERNS = "spark.sql.parser.quotedRegexColumnNames"
TIME_PARSER = "spark.sql.legacy.timeParserPolicy"
TIMESTAMP_TYPE = "spark.sql.timestampType"

DEFAULTS = {
    DOUBLE_QUOTES: ("false",),
    ESCAPES: ("false",),
    EXPONENTS: ("false",),
    NEGATIVE_SCALES: ("false",),
    PRECISION_LOSS: ("true",),
    QUOTED_PATTERNS: ("false",),
    TIME_PARSER: ("corrected", "exception"),
    TIMESTAMP_TYPE: ("timestamp_ltz",),
}
"""The settings that serving follows only at their defaults, in lower case."""
