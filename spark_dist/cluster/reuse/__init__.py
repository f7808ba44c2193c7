"""Keeps packed rows for later fits and evaluations, while they provably have not changed."""
