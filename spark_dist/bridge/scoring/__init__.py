"""Output columns and recommendations that Python computes for MLlib's models, on executors."""
