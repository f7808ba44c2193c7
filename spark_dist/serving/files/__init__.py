"""Reads CSV and Parquet files, and scores one file into another."""
