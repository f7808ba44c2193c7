"""Training algorithms, each written once over both engines. Knows nothing of Spark.

Every rank calls `fit(rows, group, options, progress)` on its own rows; rank 0 returns the result.
"""
