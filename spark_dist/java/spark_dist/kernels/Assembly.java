package spark_dist.kernels;

/** `Concatenate`: appends numbers and vectors to a sparse vector. */
public final class Assembly {
  /** What becomes of a null or a NaN. Errors name a remedy only where there is one. */
  public static final int KEEP = 0, REFUSE = 1, REFUSE_PLAINLY = 2;

  private Assembly() {}

  /** The number as the vector would hold it. */
  public static double checked(double value, int handling, int position) {
    if (value == value) return value;
    if (handling != KEEP) throw refusal(Invalid.isNull(value), handling, position);
    return Double.NaN;
  }

  public static void append(Vec out, double value, int handling, int position) {
    value = checked(value, handling, position);
    int count = out.count;
    if (count == out.indices.length || count == out.values.length) out.reserve(count + 1);
    out.indices[count] = out.size++;
    out.values[count] = value;
    out.count = value == 0 ? count : count + 1;
  }

  /** `width` is that of a null. */
  public static void append(Vec out, Vec part, double width, int handling, int position) {
    if (part == null) {
      if (handling != KEEP) throw refusal(true, handling, position);
      for (int at = 0; at < width; at++) out.add(out.size++, Double.NaN);
      return;
    }
    if (part.isSparse && part.count == 1 && part.values[0] != 0) { // as one-hot vectors are
      out.add(out.size + part.indices[0], part.values[0]);
      out.size += part.size;
      return;
    }
    out.reserve(out.count + part.count);
    int[] indices = out.indices;
    double[] values = out.values;
    int count = out.count, start = out.size;
    for (int at = 0; at < part.count; at++) {
      double value = part.values[at];
      indices[count] = start + part.index(at);
      values[count] = value;
      count += value == 0 ? 0 : 1;
    }
    out.count = count;
    out.size = start + part.size;
  }

  private static Invalid refusal(boolean isNull, int handling, int position) {
    String remedy = handling == REFUSE ? Invalid.SKIP_OR_KEEP : "";
    return new Invalid((isNull ? "holds a null" : "holds NaN") + remedy, position);
  }
}
