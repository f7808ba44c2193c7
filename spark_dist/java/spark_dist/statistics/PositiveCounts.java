package spark_dist.statistics;

/**
 * The number of rows in which each feature is positive. If it is shorter, the summary has only the
 * counts that are not 0, each after its feature.
 */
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
    boolean hasPairs = summary.length < counts.length;
    for (int at = HEADER; at < summary.length; at++) {
      int place = hasPairs ? HEADER + (int) summary[at++] : at;
      counts[place] += summary[at];
    }
  }

  double[] finish() {
    int length = HEADER;
    for (int j = 0; j < width; j++) {
      if (counts[HEADER + j] > 0) length += 2;
    }
    if (length >= counts.length) return counts;
    double[] pairs = new double[length];
    for (int j = 0, at = HEADER; j < width; j++) {
      if (counts[HEADER + j] == 0) continue;
      pairs[at++] = j;
      pairs[at++] = counts[HEADER + j];
    }
    return pairs;
  }
}
