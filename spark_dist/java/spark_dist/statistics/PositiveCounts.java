package spark_dist.statistics;

/** The number of rows in which each feature is positive. */
public final class PositiveCounts extends VectorPass {
  private double[] counts;

  public PositiveCounts(int mostValues) {
    super(1, mostValues);
  }

  void start() {
    counts = new double[HEADER + width];
  }

  void add(int[] features, double[] values, int count) {
    for (int i = 0; i < count; i++) {
      if (values[i] > 0) counts[HEADER + features[i]]++;
    }
  }

  void merge(double[] summary) {
    for (int at = HEADER; at < counts.length; at++) counts[at] += summary[at];
  }

  double[] finish() {
    return counts;
  }
}
