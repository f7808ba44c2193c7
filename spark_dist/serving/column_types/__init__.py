"""The types of a model's columns: Spark's names and casts, and what depends on an unknown one."""
