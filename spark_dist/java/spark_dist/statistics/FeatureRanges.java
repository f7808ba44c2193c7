package spark_dist.statistics;

import java.util.Arrays;

/** Each feature's least value, and then each one's greatest. NaN is left out. */
public final class FeatureRanges extends VectorPass {
  private double[] counts, ranges;

  public FeatureRanges(int mostValues) {
    super(2, mostValues);
  }

  void start() {
    counts = new double[width];
    ranges = new double[HEADER + 2 * width];
    Arrays.fill(ranges, HEADER, HEADER + width, Double.MAX_VALUE);
    Arrays.fill(ranges, HEADER + width, ranges.length, -Double.MAX_VALUE);
  }

  void add(int[] features, double[] values, int count) {
    for (int i = 0; i < count; i++) {
      if (values[i] != 0) join(features[i], 1, values[i], values[i]);
    }
  }

  void merge(double[] summary) {
    for (int j = 0; j < width; j++) {
      join(j, summary[ROWS], summary[HEADER + j], summary[HEADER + width + j]);
    }
  }

  double[] finish() {
    for (int j = 0; j < width; j++) {
      if (counts[j] < rows) join(j, 0, 0, 0);
    }
    return ranges;
  }

  private void join(int feature, double count, double least, double greatest) {
    counts[feature] += count;
    if (least < ranges[HEADER + feature]) ranges[HEADER + feature] = least;
    if (greatest > ranges[HEADER + width + feature]) ranges[HEADER + width + feature] = greatest;
  }
}
