package spark_dist.statistics;

import spark_dist.passes.BadValue;

/** Each feature's mean, and then each one's sum of squared deviations. */
public final class FeatureMoments extends VectorPass {
  /** The moments are of so many values until `finish`, which adds the zeros. */
  private double[] counts, moments;

  public FeatureMoments(int mostValues) {
    super(2, mostValues);
  }

  void start() {
    counts = new double[width];
    moments = new double[HEADER + 2 * width];
  }

  void add(int[] features, double[] values, int count) {
    for (int i = 0; i < count; i++) {
      // What MLlib makes of one depends on the order of the rows.
      if (Double.isInfinite(values[i])) throw new BadValue(0, "infinity");
      if (values[i] != 0) join(features[i], 1, values[i], 0);
    }
  }

  void merge(double[] summary) {
    for (int j = 0; j < width; j++) {
      join(j, summary[ROWS], summary[HEADER + j], summary[HEADER + width + j]);
    }
  }

  double[] finish() {
    for (int j = 0; j < width; j++) {
      if (counts[j] < rows) join(j, rows - counts[j], 0, 0);
    }
    return moments;
  }

  /** Chan's update, which a large offset does not spoil. */
  private void join(int feature, double count, double mean, double scatter) {
    double before = counts[feature], share = count / (before + count);
    double step = mean - moments[HEADER + feature];
    counts[feature] = before + count;
    moments[HEADER + feature] += share * step;
    moments[HEADER + width + feature] += scatter + before * share * step * step;
  }
}
