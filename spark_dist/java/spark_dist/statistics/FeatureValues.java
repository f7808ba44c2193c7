package spark_dist.statistics;

import java.util.Arrays;

/**
 * Each feature's number of distinct values, and then those values, feature by feature.
 *
 * <p>A feature takes no more once it has `most`. All NaN are one value, and -0.0 is not 0.0.
 */
public final class FeatureValues extends VectorPass {
  private final int most;
  private double[][] sorted;
  private int[] sizes;
  private double[] counts;

  public FeatureValues(int mostValues, int most) {
    super(1 + most, mostValues);
    this.most = most;
  }

  void start() {
    sorted = new double[width][];
    Arrays.fill(sorted, new double[0]);
    sizes = new int[width];
    counts = new double[width];
  }

  void add(int[] features, double[] values, int count) {
    for (int i = 0; i < count; i++) {
      counts[features[i]]++;
      insert(features[i], values[i]);
    }
  }

  void merge(double[] summary) {
    int at = HEADER + width;
    for (int j = 0; j < width; j++) {
      counts[j] += summary[ROWS];
      for (int i = 0; i < summary[HEADER + j]; i++) insert(j, summary[at++]);
    }
  }

  double[] finish() {
    int at = HEADER + width, total = at;
    for (int j = 0; j < width; j++) {
      if (counts[j] < rows) insert(j, 0.0);
      total += sizes[j];
    }
    double[] summary = new double[total];
    for (int j = 0; j < width; j++) {
      summary[HEADER + j] = sizes[j];
      System.arraycopy(sorted[j], 0, summary, at, sizes[j]);
      at += sizes[j];
    }
    return summary;
  }

  private void insert(int feature, double value) {
    int size = sizes[feature];
    if (size == most) return;
    int at = -1 - Arrays.binarySearch(sorted[feature], 0, size, value);
    if (at < 0) return;
    if (size == sorted[feature].length) {
      sorted[feature] = Arrays.copyOf(sorted[feature], Math.min(most, 2 * size + 2));
    }
    double[] own = sorted[feature];
    System.arraycopy(own, at, own, at + 1, size - at);
    own[at] = value;
    sizes[feature]++;
  }
}
