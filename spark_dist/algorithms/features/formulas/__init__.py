"""`RFormula`, and the `Interaction` that it builds on."""
