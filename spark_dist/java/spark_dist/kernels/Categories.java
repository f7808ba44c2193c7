package spark_dist.kernels;

import java.util.Arrays;

/** `IndexCategories`: the indices of the values of a vector's categorical features. */
public final class Categories {
  private final int[] starts;
  private final double[] values;
  private final int[] indices;

  /** Feature i has the ascending `values` from starts[i] to starts[i + 1], with these `indices`. */
  public Categories(int[] starts, double[] values, int[] indices) {
    this.starts = starts;
    this.values = values;
    this.indices = indices;
  }

  public Vec apply(Vec x, boolean keepsUnseen, Vec out) {
    double[] found = out.like(Vec.ofWidth(x, starts.length - 1));
    for (int at = 0; at < x.count; at++) {
      int feature = x.index(at), arity = starts[feature + 1] - starts[feature];
      int index = arity == 0 ? 0 : find(feature, x.values[at]);
      if (index < 0 && !keepsUnseen) {
        throw new Invalid("holds the unseen value " + x.values[at] + " at index " + feature
            + Invalid.SKIP_OR_KEEP, 0);
      }
      found[at] = arity == 0 ? x.values[at] : index < 0 ? (double) arity : (double) index;
    }
    return out;
  }

  public boolean knows(Vec x) {
    for (int at = 0; at < Vec.ofWidth(x, starts.length - 1).count; at++) {
      int feature = x.index(at);
      if (starts[feature] < starts[feature + 1] && find(feature, x.values[at]) < 0) return false;
    }
    return true;
  }

  private int find(int feature, double value) {
    int at = Arrays.binarySearch(values, starts[feature], starts[feature + 1], value + 0.0);
    return at < 0 || value != value ? -1 : indices[at];
  }
}
