package spark_dist.kernels;

/** The operations on one number. */
public final class Numbers {
  private final double[] table;

  /** A number for each category, for the method that needs them. */
  public Numbers(double[] table) {
    this.table = table;
  }

  public static double fill(double value, double missing, double surrogate) {
    if (value == value) return value == missing ? surrogate : value;
    return missing != missing || Invalid.isNull(value) ? surrogate : value;
  }

  public static double binarize(double value, double threshold, boolean keepsNull) {
    if (keepsNull && Invalid.isNull(value)) return value;
    return value > threshold ? 1 : 0;
  }

  /** `OneHot`, and then a dot product with the table. A null stays one. */
  public double ofCategory(double value, double categories, boolean keepsInvalid) {
    if (Invalid.isNull(value)) return value;
    return table[(int) category(value, categories, keepsInvalid)];
  }

  public static Vec oneHot(
      double value, double categories, double width, boolean keepsInvalid, Vec out) {
    if (Invalid.isNull(value)) return null;
    value = category(value, categories, keepsInvalid);
    out.sparse((int) width);
    out.indices[0] = (int) value;
    out.values[0] = 1;
    out.count = value < width ? 1 : 0;
    return out;
  }

  private static double category(double value, double categories, boolean keepsInvalid) {
    if (value >= 0 && value < categories) return value;
    if (keepsInvalid) return categories;
    throw new Invalid("holds " + value + ", which is not one of its " + (int) categories
        + " categories" + Invalid.KEEP, 0);
  }
}
