package spark_dist.kernels;

import java.util.Arrays;

/** `LogDensities` and `Responsibilities` of a Gaussian mixture. */
public final class Gaussians {
  private static final double EPSILON = Math.ulp(1.0);

  private final int width;
  private final double[] means;
  private final Affine[] roots;
  private final double[] constants;

  /** For each component, `means` has a row and `roots` a square matrix. */
  public Gaussians(double[] means, double[] roots, double[] constants) {
    this.means = means;
    this.constants = constants;
    width = means.length / constants.length;
    this.roots = new Affine[constants.length];
    for (int at = 0, size = width * width; at < constants.length; at++) {
      double[] own = Arrays.copyOfRange(roots, at * size, (at + 1) * size);
      this.roots[at] = new Affine(own, new double[width], false);
    }
  }

  public Vec logDensities(Vec x, Vec centered, Vec white, Vec out) {
    Vec.ofWidth(x, width);
    double[] logs = out.dense(constants.length);
    for (int component = 0; component < constants.length; component++) {
      double[] values = centered.fill(x);
      for (int at = 0; at < width; at++) values[at] -= means[component * width + at];
      roots[component].vector(centered, white);
      logs[component] = constants[component] - Affine.dot(white, white.values) / 2;
    }
    return out;
  }

  public static Vec responsibilities(Vec logs, Vec out) {
    double[] values = out.fill(logs);
    double total = 0;
    for (int at = 0; at < logs.size; at++) {
      values[at] = Math.exp(values[at]) + EPSILON;
      total += values[at];
    }
    for (int at = 0; at < logs.size; at++) values[at] /= total;
    return out;
  }
}
