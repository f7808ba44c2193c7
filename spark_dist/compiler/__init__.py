"""Compiles steps into Java classes that score one row at a time, without Spark or a JVM."""

from spark_dist.compiler.encoding import encode
from spark_dist.compiler.program import Program

__all__ = ["Program", "encode"]
