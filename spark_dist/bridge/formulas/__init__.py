"""`RFormula` on the driver: its formula, its JVM model, and its fit outside a pipeline."""
