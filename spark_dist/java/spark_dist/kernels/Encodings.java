package spark_dist.kernels;

import java.util.Arrays;

/** `Encode`: a column's categories in order, with their encodings. The last is for the unseen. */
public final class Encodings {
  private static final double NULL = -1;

  private final double[] categories;
  private final double[] encodings;

  public Encodings(double[] categories, double[] encodings) {
    this.categories = categories;
    this.encodings = encodings;
  }

  public double of(double value, boolean keepsUnseen) {
    boolean isNull = Invalid.isNull(value);
    int at = isNull ? find(NULL) : value >= 0 ? find(value + 0.0) : -1; // 0.0 for -0.0
    if (at >= 0) return encodings[at];
    if (keepsUnseen) return encodings[encodings.length - 1];
    String what = isNull ? "null" : "category " + value;
    throw new Invalid("holds an unseen " + what + Invalid.KEEP, 0);
  }

  private int find(double category) {
    int count = categories.length - 1, guess = (int) (category - categories[0]);
    if (guess >= 0 && guess < count && categories[guess] == category) return guess; // if no gaps
    return Arrays.binarySearch(categories, 0, count, category);
  }
}
