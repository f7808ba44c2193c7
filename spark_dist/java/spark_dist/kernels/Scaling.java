package spark_dist.kernels;

/** The operations on each element of a vector, in MLlib's order of rounding. */
public final class Scaling {
  private final double[] factors;
  private final double[] center;

  /** There may be no `center`. */
  public Scaling(double[] factors, double[] center) {
    this.factors = factors;
    this.center = center;
  }

  /** `Scale`. As in MLlib, a vector may have any size as long as each value has a factor. */
  public Vec scale(Vec x, Vec out) {
    int count = Vec.present(x).count;
    int reach = !x.isSparse || center != null ? x.size : count == 0 ? 0 : x.indices[count - 1] + 1;
    if (reach > factors.length) throw x.otherWidth(factors.length);
    double[] given = x.values, factors = this.factors, center = this.center;
    if (center != null) {
      double[] values = out.fill(x);
      for (int at = 0; at < reach; at++) values[at] = (values[at] - center[at]) * factors[at];
    } else if (x.isSparse) {
      double[] values = out.like(x);
      int[] indices = x.indices;
      for (int at = 0; at < count; at++) values[at] = given[at] * factors[indices[at]];
    } else {
      double[] values = out.like(x);
      for (int at = 0; at < count; at++) values[at] = given[at] * factors[at];
    }
    return out;
  }

  /** `Rescale`, with each feature's least value for its center. */
  public Vec rescale(Vec x, double low, double middle, Vec out) {
    double[] values = out.fill(Vec.ofWidth(x, factors.length));
    for (int at = 0; at < factors.length; at++) {
      double value = values[at], scaled = (value - center[at]) * factors[at] + low;
      values[at] = factors[at] == 0 && value == value ? middle : scaled;
    }
    return out;
  }

  public static Vec normalize(Vec x, double p, Vec out) {
    double norm = norm(Vec.present(x), p);
    if (norm == 0) return x;
    double[] given = x.values, values = out.like(x);
    for (int at = 0; at < x.count; at++) values[at] = given[at] / norm;
    return out;
  }

  public static double norm(Vec x, double p) {
    double total = 0;
    for (int at = 0; at < x.count; at++) {
      double size = Math.abs(x.values[at]);
      if (p == 2) total += size * size;
      else if (p == 1) total += size;
      else if (p == Double.POSITIVE_INFINITY) total = size > total ? size : total;
      else total += Math.pow(size, p);
    }
    if (p == 1 || p == Double.POSITIVE_INFINITY) return total;
    return p == 2 ? Math.sqrt(total) : Math.pow(total, 1 / p);
  }

  public static Vec binarize(Vec x, double threshold, Vec out) {
    if (threshold < 0) {
      double[] values = out.fill(Vec.present(x));
      for (int at = 0; at < x.size; at++) values[at] = values[at] <= threshold ? 0 : 1;
      return out;
    }
    out.sparse(Vec.present(x).size);
    for (int at = 0; at < x.count; at++) {
      if (x.values[at] > threshold) out.add(x.index(at), 1);
    }
    return out;
  }
}
