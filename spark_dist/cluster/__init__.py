"""Everything that touches Spark's scheduler: planning, packing, launching. Knows no algorithm."""
