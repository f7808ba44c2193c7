"""The feature selectors: which features their tests keep."""
