package spark_dist.kernels;

import java.util.Arrays;
import org.apache.spark.mllib.clustering.KMeansModel;
import org.apache.spark.mllib.linalg.DenseVector;
import org.apache.spark.mllib.linalg.SparseVector;
import org.apache.spark.mllib.linalg.Vector;

/** `NearestCenter` and `CenterDistance`. */
public final class Centers {
  // Products that are closer than this, relative to the squared norms, may be in the wrong order.
  private static final double ROUNDING = 1e-12;

  private final Vector[] given;
  /** For the `cosine` distance each has a norm of 1. */
  private final double[][] centers;
  private final boolean cosine;
  private final Affine closeness;
  private final double largestSquare;
  private volatile KMeansModel referee;

  /** `values` has a row for each center. */
  public Centers(double[] values, int count, boolean cosine) {
    int width = values.length / count;
    double[] weights = new double[values.length], constants = new double[count];
    double largest = 0;
    given = new Vector[count];
    centers = new double[count][];
    for (int center = 0; center < count; center++) {
      double[] own = Arrays.copyOfRange(values, center * width, (center + 1) * width);
      double square = 0;
      for (int at = 0; at < width; at++) square += own[at] * own[at];
      given[center] = new DenseVector(own);
      centers[center] = cosine ? new double[width] : own;
      for (int at = 0; at < width; at++) {
        if (cosine) centers[center][at] = own[at] / Math.sqrt(square);
        weights[at * count + center] = centers[center][at];
      }
      constants[center] = cosine ? 0 : -square / 2;
      largest = Math.max(largest, cosine ? 1 : square);
    }
    this.cosine = cosine;
    closeness = new Affine(weights, constants, false);
    largestSquare = largest;
  }

  public double nearest(Vec x, Vec products) {
    int best = clearlyNearest(x, products);
    return best >= 0 ? best : byMLlib(x);
  }

  /** -1 if rounding could decide between two centers. */
  public int clearlyNearest(Vec x, Vec products) {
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
    double scale = cosine ? norm : norm * norm + largestSquare;
    return most - second > ROUNDING * scale ? best : -1;
  }

  /** Rounding decides a tie, so only MLlib's own code is sure to decide it as MLlib does. */
  private int byMLlib(Vec x) {
    if (referee == null) referee = new KMeansModel(given, cosine ? "cosine" : "euclidean", 0.0, 0);
    return referee.predict(forMLlib(x));
  }

  public static Vector forMLlib(Vec x) {
    double[] values = Arrays.copyOf(x.values, x.count);
    if (!x.isSparse) return new DenseVector(values);
    return new SparseVector(x.size, Arrays.copyOf(x.indices, x.count), values);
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
