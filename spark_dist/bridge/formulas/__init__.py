"""`RFormula` on the driver: its formula, and its JVM model."""
