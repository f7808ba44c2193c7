"""Compiled `transform`: it plans runs of stages, and has the JVM score them."""
