"""Measurements: whole fits beside MLlib's, and the engines' kernels without Spark."""
