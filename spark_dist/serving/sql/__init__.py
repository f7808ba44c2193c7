"""Runs a `SQLTransformer` of row-wise expressions, with Spark's types and answers.

sqlglot parses the statement, and `compiler` turns each expression into calls of Arrow's kernels.
Where Arrow's answer is not Spark's, Python computes it. Only the listed operators and functions
exist, so a statement can read no file and run no code.
"""
