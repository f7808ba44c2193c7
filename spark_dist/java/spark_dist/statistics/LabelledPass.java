package spark_dist.statistics;

import spark_dist.passes.BadValue;

/** A pass over vectors whose rows also have a label. The driver merges all its summaries. */
public abstract class LabelledPass extends VectorPass {
  LabelledPass(int depth, int mostValues) {
    super(depth, mostValues);
  }

  /** That of the row that is being added. */
  final double label() {
    if (row.isNullAt(1)) throw new BadValue(1, "a null");
    double label = row.getDouble(1);
    if (label != label) throw new BadValue(1, "NaN");
    if (Double.isInfinite(label)) throw new BadValue(1, "infinity");
    return label + 0.0; // for -0.0
  }

  final void merge(double[] summary) {
    throw new UnsupportedOperationException("only the driver merges these");
  }
}
