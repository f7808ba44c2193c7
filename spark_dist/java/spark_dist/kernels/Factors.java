package spark_dist.kernels;

import java.util.Arrays;

/** `Rate` and `CheckId`: the factors of ALS's users, or of its items. */
public final class Factors {
  private final int[] ids;
  private final float[] values;
  private final int rank;

  /** The `ids` ascend, and `values` has a row for each. */
  public Factors(int[] ids, float[] values, int rank) {
    this.ids = ids;
    this.values = values;
    this.rank = rank;
  }

  /** In float32 and in order, as MLlib adds them. */
  public static double rating(Factors users, double user, Factors items, double item) {
    int row = users.find(id(user, 0)), column = items.find(id(item, 1)), rank = users.rank;
    if (row < 0 || column < 0) return Double.NaN;
    float[] left = users.values, right = items.values;
    float sum = 0;
    for (int at = 0; at < rank; at++) sum += left[row * rank + at] * right[column * rank + at];
    return sum;
  }

  public static int id(double value, int position) {
    if ((int) value == value) return (int) value;
    String what = Invalid.isNull(value) ? "a null" : Double.toString(value);
    throw new Invalid("holds " + what + ", not a 32-bit integer", position);
  }

  private int find(int id) {
    int guess = ids.length > 0 ? id - ids[0] : -1; // right if the ids have no gaps
    if (guess >= 0 && guess < ids.length && ids[guess] == id) return guess;
    return Arrays.binarySearch(ids, id);
  }
}
