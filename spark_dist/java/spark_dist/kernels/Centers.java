package spark_dist.kernels;

/** `NearestCenter` and `CenterDistance`. */
public final class Centers {
  // Products that are closer than this, relative to the squared norms, may be in the wrong order.
  private static final double ROUNDING = 1e-12;

  private final double[][] centers;
  private final boolean cosine;
  private final Affine closeness;
  private final double largestSquare;

  /** `values` has a row for each center. For the `cosine` distance each has a norm of 1. */
  public Centers(double[] values, int count, boolean cosine) {
    int width = values.length / count;
    double[] weights = new double[values.length], constants = new double[count];
    double largest = 0;
    centers = new double[count][width];
    for (int center = 0; center < count; center++) {
      double square = 0;
      for (int at = 0; at < width; at++) {
        double value = values[center * width + at];
        centers[center][at] = value;
        weights[at * count + center] = value;
        square += value * value;
      }
      constants[center] = cosine ? 0 : -square / 2;
      largest = Math.max(largest, square);
    }
    this.cosine = cosine;
    closeness = new Affine(weights, constants);
    largestSquare = largest;
  }

  /** Products find the candidates, and if there are several their distances decide. */
  public double nearest(Vec x, Vec products) {
    double[] found = closeness.vector(x, products).values;
    double norm = norm(x), most = found[0], second = Double.NEGATIVE_INFINITY;
    int best = 0;
    for (int center = 1; center < centers.length; center++) {
      if (found[center] <= second) continue;
      second = Math.min(most, found[center]);
      if (found[center] > most) {
        most = found[center];
        best = center;
      }
    }
    double least = most - ROUNDING * (norm * norm + largestSquare);
    if (cosine || second < least) return best;
    double nearest = Double.POSITIVE_INFINITY;
    best = 0;
    for (int center = 0; center < centers.length; center++) {
      double distance = found[center] < least ? nearest : squaredDistance(x, 1, centers[center]);
      if (distance < nearest) {
        nearest = distance;
        best = center;
      }
    }
    return best;
  }

  public double distance(Vec x, double center) {
    // 1 - cos is half the squared distance between unit vectors.
    double square = squaredDistance(x, cosine ? 1 / norm(x) : 1, centers[(int) center]);
    return cosine ? square / 2 : Math.sqrt(square);
  }

  private double norm(Vec x) {
    double norm = x.isSparse ? Scaling.norm(x, 2) : Math.sqrt(Affine.dot(x, x.values));
    if (norm != norm) throw new Invalid("holds NaN, but its values must be finite", 0);
    if (cosine && norm == 0) {
      throw new Invalid("holds a vector of zeros, which has no cosine distance", 0);
    }
    return norm;
  }

  private static double squaredDistance(Vec x, double scale, double[] center) {
    double total = 0;
    for (int index = 0, at = 0; index < center.length; index++) {
      boolean isStored = at < x.count && x.index(at) == index;
      double apart = (isStored ? scale * x.values[at++] : 0) - center[index];
      total += apart * apart;
    }
    return total;
  }
}
