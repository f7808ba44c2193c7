"""Fits feature estimators from summaries that one pass in the executors' JVMs makes."""
