package spark_dist.kernels;

import java.util.Arrays;

/** `InferTopics`, by the steps in algorithms/lda/inference.py and digamma.py. */
public final class Topics {
  private static final double TOLERANCE = 1e-3, RELATIVE_TOLERANCE = 1e-12, LEAST_NORM = 1e-100;
  private static final double SHIFT = 9.5, SERIES_FROM = 49;

  private final double[][] weights;
  private final double[] alpha;
  private final double[] start;
  private final double[] firstTheta;

  /** One thread's document: its terms' counts and weights, and the sums over them. */
  public static final class Document {
    double[][] rows = new double[0][];
    double[] counts = new double[0];
    double[] theta;
    double[] sums;

    public Document() {}
  }

  /** `weights` has a row for each term. `start` is every document's first gamma. */
  public Topics(double[] weights, double[] alpha, double[] start) {
    int k = alpha.length;
    this.weights = new double[weights.length / k][];
    for (int term = 0; term < this.weights.length; term++) {
      this.weights[term] = Arrays.copyOfRange(weights, term * k, (term + 1) * k);
    }
    this.alpha = alpha;
    this.start = start;
    firstTheta = new double[k];
    expected(start, firstTheta, k);
  }

  public Vec shares(Vec x, Document document, Vec out) {
    int k = alpha.length, count = load(Vec.present(x), document);
    double[] gamma = out.dense(k), theta = document.theta, sums = document.sums;
    if (count == 0) {
      Arrays.fill(gamma, 0, k, 0.0);
      return out;
    }
    System.arraycopy(start, 0, gamma, 0, k);
    System.arraycopy(firstTheta, 0, theta, 0, k);
    while (true) {
      Arrays.fill(sums, 0.0);
      for (int at = 0; at < count; at += 4) addFour(document, at, theta, sums);
      double change = 0, total = 0;
      for (int topic = 0; topic < k; topic++) {
        double updated = alpha[topic] + theta[topic] * sums[topic];
        change += Math.abs(updated - gamma[topic]);
        total += Math.abs(updated);
        gamma[topic] = updated;
      }
      if (!(change / k > Math.max(TOLERANCE, RELATIVE_TOLERANCE * total / k))) {
        for (int topic = 0; topic < k && total != 0; topic++) gamma[topic] /= total;
        return out;
      }
      expected(gamma, theta, k);
    }
  }

  /** Returns the number of terms, once terms with a count of 0 have made it a multiple of 4. */
  private int load(Vec x, Document document) {
    if (document.theta == null) {
      document.theta = new double[alpha.length];
      document.sums = new double[alpha.length];
    }
    if (document.counts.length < x.count + 3) {
      document.counts = new double[2 * x.count + 3];
      document.rows = new double[2 * x.count + 3][];
    }
    int count = 0;
    for (int at = 0; at < x.count; at++) {
      double value = x.values[at];
      if (value == 0) continue;
      if (value < 0) throw new Invalid("holds " + value + ", which is not a count", 0);
      if (x.index(at) >= weights.length) throw x.otherWidth(weights.length);
      document.rows[count] = weights[x.index(at)];
      document.counts[count++] = value;
    }
    for (; count % 4 != 0; count++) {
      document.rows[count] = document.rows[0];
      document.counts[count] = 0;
    }
    return count;
  }

  private static void addFour(Document document, int first, double[] theta, double[] sums) {
    double[][] rows = document.rows;
    double[] p = rows[first], q = rows[first + 1], r = rows[first + 2], s = rows[first + 3];
    double a = LEAST_NORM, b = LEAST_NORM, c = LEAST_NORM, d = LEAST_NORM;
    for (int at = 0; at < theta.length; at++) {
      a += p[at] * theta[at];
      b += q[at] * theta[at];
      c += r[at] * theta[at];
      d += s[at] * theta[at];
    }
    a = document.counts[first] / a;
    b = document.counts[first + 1] / b;
    c = document.counts[first + 2] / c;
    d = document.counts[first + 3] / d;
    for (int at = 0; at < sums.length; at++) sums[at] += a * p[at] + b * q[at] + c * r[at] + d * s[at];
  }

  /** theta = exp E[log theta | gamma]. */
  private static void expected(double[] gamma, double[] theta, int k) {
    double total = 0;
    for (int at = 0; at < k; at++) total += gamma[at];
    double offset = digammaLessLog(total), scale = 1 / (total + SHIFT);
    for (int at = 0; at < k; at++) {
      theta[at] = (gamma[at] + SHIFT) * scale * Math.exp(digammaLessLog(gamma[at]) - offset);
    }
  }

  private static double digammaLessLog(double x) {
    double t = x * (x + 9), stepped = x < SERIES_FROM ? x + Math.ceil(SERIES_FROM - x) : x;
    double steps = (2 * x + 9)
        * (1 / t + (2 * t + 22) / ((t + 8) * (t + 14)) + (2 * t + 38) / ((t + 18) * (t + 20)));
    double s = 1 / ((x + SHIFT) * (x + SHIFT)), u = 1 / (stepped * stepped);
    double tail = 31.0 / 8064
        - s * (127.0 / 30720 - s * (511.0 / 67584 - s * (1414477.0 / 67092480)));
    double series = s * (1.0 / 24 - s * (7.0 / 960 - s * tail));
    return series - steps - u * u * (1.0 / 60 - u * (1.0 / 126));
  }
}
