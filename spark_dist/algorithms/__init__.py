"""Training algorithms, each written once over both engines. Knows nothing of Spark.

Every rank calls `fit(rows, group, options, progress, snapshots)` on its own rows; rank 0 returns
the result. They use only `all_reduce`, `all_gather`, and `broadcast` from rank 0, which are all
that the `rounds` route has. ALS and `nearby/` use any collective, and each rank returns a shard.
"""
