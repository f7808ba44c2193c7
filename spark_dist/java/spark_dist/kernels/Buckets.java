package spark_dist.kernels;

import java.util.Arrays;

/** `Bucketize`: numbers the intervals between ascending splits. */
public final class Buckets {
  // So few splits are counted, which needs no branch that could be mispredicted.
  private static final int FEW = 32;

  private final double[] splits;
  private final boolean keepsNaN;

  public Buckets(double[] splits, boolean keepsNaN) {
    this.splits = splits;
    this.keepsNaN = keepsNaN;
  }

  public double apply(double value) {
    int last = splits.length - 1;
    if (value != value) {
      if (Invalid.isNull(value)) return value;
      if (!keepsNaN) throw new Invalid("holds NaN" + Invalid.SKIP_OR_KEEP, 0);
      return last;
    }
    if (value == splits[last]) return last - 1;
    int below = last + 1;
    // As in MLlib's search, -0.0 is less than 0.0.
    if (last < FEW && value != 0 && Math.abs(value) <= Double.MAX_VALUE) {
      for (int at = 0; at <= last; at++) {
        below += (int) (Double.doubleToRawLongBits(value - splits[at]) >> 63);
      }
    } else {
      int found = Arrays.binarySearch(splits, value);
      below = found >= 0 ? found + 1 : -found - 1;
    }
    if (below == 0 || below > last) {
      throw new Invalid("holds " + value + ", which is outside the splits, from " + splits[0]
          + " to " + splits[last], 0);
    }
    return below - 1;
  }
}
