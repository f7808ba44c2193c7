package spark_dist.kernels;

import java.util.Arrays;

/** A vector times a matrix of weights, plus constants. */
public final class Affine {
  // From so many outputs on, a loop over them pays in vector instructions.
  private static final int MANY = 16;

  private final int width;
  private final boolean isSparse;
  private final double[] weights;
  private final double[] constants;
  private final double[][] byFeature;
  private final double[][] byOutput;

  /** `weights` has a row for each feature, and a column for each of the `constants`. */
  public Affine(double[] weights, double[] constants, boolean isSparse) {
    int outputs = constants.length;
    this.isSparse = isSparse;
    this.weights = outputs > 1 && outputs < MANY ? weights : null;
    this.constants = constants;
    width = weights.length / outputs;
    byFeature = new double[outputs < MANY ? 0 : width][];
    byOutput = new double[outputs < MANY ? outputs : 0][width];
    for (int feature = 0; feature < width; feature++) {
      int start = feature * outputs;
      if (outputs >= MANY) byFeature[feature] = Arrays.copyOfRange(weights, start, start + outputs);
      for (int at = 0; at < byOutput.length; at++) byOutput[at][feature] = weights[start + at];
    }
  }

  public double number(Vec x) {
    double sum = dot(Vec.ofWidth(x, width), byOutput[0]) + constants[0];
    return isSparse && sum != sum ? withoutZeros(x, 0) : sum;
  }

  public Vec vector(Vec x, Vec out) {
    double[] sums = multiply(x, out).values;
    for (int at = 0; isSparse && at < out.size; at++) {
      if (sums[at] != sums[at]) sums[at] = withoutZeros(x, at);
    }
    return out;
  }

  /** MLlib's sparse weights never read a feature whose weight is 0, even if it is NaN. */
  private double withoutZeros(Vec x, int output) {
    double sum = 0;
    for (int at = 0; at < x.count; at++) {
      int feature = x.index(at);
      double weight = byOutput.length > 0 ? byOutput[output][feature] : byFeature[feature][output];
      if (weight != 0) sum += x.values[at] * weight;
    }
    return sum + constants[output];
  }

  private Vec multiply(Vec x, Vec out) {
    int outputs = constants.length, count = Vec.ofWidth(x, width).count;
    double[] sums = out.dense(outputs);
    if (x.isSparse && weights != null) {
      // A wide model's weights for one feature are then one miss of the cache.
      Arrays.fill(sums, 0, outputs, 0.0);
      for (int stored = 0; stored < count; stored++) {
        double value = x.values[stored];
        int start = x.indices[stored] * outputs;
        for (int at = 0; at < outputs; at++) sums[at] += value * weights[start + at];
      }
      for (int at = 0; at < outputs; at++) sums[at] += constants[at];
      return out;
    }
    if (outputs < MANY) {
      for (int at = 0; at < outputs; at++) sums[at] = dot(x, byOutput[at]) + constants[at];
      return out;
    }
    Arrays.fill(sums, 0, outputs, 0.0);
    int at = 0;
    for (; at + 4 <= count; at += 4) addFour(x, at, sums, outputs);
    for (; at < count; at++) add(x.values[at], byFeature[x.index(at)], sums, outputs);
    add(1, constants, sums, outputs);
    return out;
  }

  public static double dot(Vec x, double[] weights) {
    double[] values = x.values;
    int count = x.count, at = 0;
    double a = 0, b = 0, c = 0, d = 0;
    if (x.isSparse) {
      int[] indices = x.indices;
      for (; at < count; at++) a += values[at] * weights[indices[at]];
      return a;
    }
    for (; at + 4 <= count; at += 4) {
      a += values[at] * weights[at];
      b += values[at + 1] * weights[at + 1];
      c += values[at + 2] * weights[at + 2];
      d += values[at + 3] * weights[at + 3];
    }
    for (a += b + c + d; at < count; at++) a += values[at] * weights[at];
    return a;
  }

  private void addFour(Vec x, int first, double[] sums, int outputs) {
    double[] values = x.values;
    double a = values[first], b = values[first + 1], c = values[first + 2], d = values[first + 3];
    if (a == 0 && b == 0 && c == 0 && d == 0) return;
    double[] p = byFeature[x.index(first)], q = byFeature[x.index(first + 1)];
    double[] r = byFeature[x.index(first + 2)], s = byFeature[x.index(first + 3)];
    for (int at = 0; at < outputs; at++) sums[at] += a * p[at] + b * q[at] + c * r[at] + d * s[at];
  }

  private static void add(double factor, double[] weights, double[] sums, int outputs) {
    for (int at = 0; at < outputs; at++) sums[at] += factor * weights[at];
  }
}
