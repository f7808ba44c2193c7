package spark_dist.kernels;

/** Naive Bayes' own operations. */
public final class Bayes {
  private final double[] means;
  private final double[] precisions;
  private final double[] constants;

  /** `means` and `precisions` have a row for each class. */
  public Bayes(double[] means, double[] precisions, double[] constants) {
    this.means = means;
    this.precisions = precisions;
    this.constants = constants;
  }

  /** `GaussianScores`. */
  public Vec scores(Vec x, Vec filled, Vec out) {
    int width = means.length / constants.length;
    double[] values = filled.fill(Vec.ofWidth(x, width)), scores = out.dense(constants.length);
    for (int label = 0; label < constants.length; label++) {
      double squares = 0;
      for (int at = 0, start = label * width; at < width; at++) {
        double apart = values[at] - means[start + at];
        squares += apart * apart * precisions[start + at];
      }
      scores[label] = constants[label] - squares / 2;
    }
    return out;
  }

  /** `ValidCounts`. */
  public static Vec counts(Vec x, boolean areBinary) {
    for (int at = 0; at < x.count; at++) {
      double value = x.values[at];
      if (!(areBinary ? value == 0 || value == 1 : value >= 0)) {
        String rule = areBinary ? "0 or 1" : "at least 0";
        throw new Invalid("holds " + value + ", but this naive Bayes needs " + rule, 0);
      }
    }
    return x;
  }
}
