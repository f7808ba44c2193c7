package spark_dist.kernels;

/** The links from scores to probabilities, and the decisions. Scores are dense vectors. */
public final class Links {
  private final double[] numbers;

  /** Factors or thresholds, for the methods that need them. */
  public Links(double[] numbers) {
    this.numbers = numbers;
  }

  public Vec times(double value, Vec out) {
    double[] values = out.dense(numbers.length);
    for (int at = 0; at < numbers.length; at++) values[at] = value * numbers[at];
    return out;
  }

  public double largestOverThresholds(Vec x) {
    int best = 0;
    double most = Double.NEGATIVE_INFINITY;
    for (int at = 0; at < numbers.length; at++) {
      double scaled = x.values[at] / numbers[at];
      if (scaled > most) {
        most = scaled;
        best = at;
      }
    }
    return best;
  }

  public static double largest(Vec x) {
    int best = 0;
    for (int at = 1; at < x.size; at++) {
      if (x.get(at) > x.get(best)) best = at;
    }
    return best;
  }

  public static double largestNumber(Vec x) {
    int best = -1;
    for (int at = 0; at < x.size; at++) {
      if (x.values[at] > (best < 0 ? Double.NEGATIVE_INFINITY : x.values[best])) best = at;
    }
    return best;
  }

  public static double sigmoid(double margin) {
    return 1 / (1 + Math.exp(-margin));
  }

  /** The smaller one is 1 less the larger, as in MLlib, whose curves see the ties that it makes. */
  public static Vec twoChances(double margin, Vec out) {
    double[] values = out.dense(2);
    values[0] = sigmoid(-margin);
    values[1] = 1 - values[0];
    return out;
  }

  public static Vec sigmoids(Vec x, double scale, Vec out) {
    double[] values = out.fill(x);
    for (int at = 0; at < x.size; at++) values[at] = sigmoid(scale * values[at]);
    return out;
  }

  /** Not `Math.tanh`, which is several times slower, for digits that are far below 1e-9. */
  public static Vec tanh(Vec x, Vec out) {
    double[] values = out.fill(x);
    for (int at = 0; at < x.size; at++) values[at] = 2 * sigmoid(2 * values[at]) - 1;
    return out;
  }

  public static Vec softmax(Vec x, Vec out) {
    double[] values = out.fill(x);
    double most = -Double.MAX_VALUE, total = 0;
    for (int at = 0; at < x.size; at++) {
      if (values[at] == Double.POSITIVE_INFINITY) {
        for (int other = 0; other < x.size; other++) values[other] *= 0; // NaN too, as in MLlib
        values[at] = 1;
        return out;
      }
      if (values[at] > most) most = values[at];
    }
    for (int at = 0; at < x.size; at++) {
      values[at] = Math.exp(values[at] - most);
      total += values[at];
    }
    for (int at = 0; at < x.size; at++) values[at] *= 1 / total;
    return out;
  }

  public static double logSum(Vec x) {
    double most = -Double.MAX_VALUE, total = 0;
    for (int at = 0; at < x.size; at++) most = Math.max(most, x.values[at]);
    for (int at = 0; at < x.size; at++) total += Math.exp(x.values[at] - most);
    return Math.log(total) + most;
  }

  public static Vec logSoftmax(Vec x, Vec out) {
    double[] values = out.fill(x);
    double total = logSum(out);
    for (int at = 0; at < x.size; at++) values[at] -= total;
    return out;
  }

  public static Vec shares(Vec x, Vec out) {
    double[] values = out.fill(x);
    double total = 0;
    for (int at = 0; at < x.size; at++) total += values[at];
    for (int at = 0; at < x.size && total > 0; at++) values[at] /= total;
    return out;
  }
}
