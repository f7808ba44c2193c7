package spark_dist.kernels;

/** The operations on one number that need no table. */
public final class Numbers {
  private Numbers() {}

  public static double fill(double value, double missing, double surrogate) {
    if (value == value) return value == missing ? surrogate : value;
    return missing != missing || Invalid.isNull(value) ? surrogate : value;
  }

  public static double binarize(double value, double threshold, boolean keepsNull) {
    if (keepsNull && Invalid.isNull(value)) return value;
    return value > threshold ? 1 : 0;
  }

  public static Vec oneHot(
      double value, double categories, double width, boolean keepsInvalid, Vec out) {
    if (!(value >= 0 && value < categories)) {
      if (Invalid.isNull(value)) return null;
      if (!keepsInvalid) {
        throw new Invalid("holds " + value + ", which is not one of its " + (int) categories
            + " categories" + Invalid.KEEP, 0);
      }
      value = categories;
    }
    out.sparse((int) width);
    out.indices[0] = (int) value;
    out.values[0] = 1;
    out.count = value < width ? 1 : 0;
    return out;
  }
}
