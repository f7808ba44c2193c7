package spark_dist.kernels;

/** An input of `Interact`. A feature of more than one category is one-hot encoded. */
public final class Factor {
  private final int[] counts, starts;

  /** `counts` are the elements that each feature becomes. */
  public Factor(int[] counts) {
    this.counts = counts;
    starts = new int[counts.length + 1];
    for (int at = 0; at < counts.length; at++) starts[at + 1] = starts[at] + counts[at];
  }

  /** The product of no factors. */
  public static Vec one(Vec out) {
    out.sparse(1).add(0, 1);
    return out;
  }

  /** The Kronecker product of a number and the sparse `rest`. */
  public Vec times(double value, Vec rest, Vec out, int position) {
    out.sparse(starts[1] * rest.size);
    append(0, Invalid.present(value, position), rest, out, position);
    return out;
  }

  public Vec times(Vec x, Vec rest, Vec out, int position) {
    if (x == null) throw new Invalid("holds a null", position);
    if (x.size != counts.length) {
      throw new Invalid("has " + x.size + " features, but its metadata " + counts.length, position);
    }
    out.sparse(starts[counts.length] * rest.size);
    for (int at = 0; at < x.count; at++) append(x.index(at), x.values[at], rest, out, position);
    return out;
  }

  /** Zeros stay until the last product, since they turn an infinity into NaN. */
  public static Vec withoutZeros(Vec x) {
    int count = 0;
    for (int at = 0; at < x.count; at++) {
      x.indices[count] = x.indices[at];
      x.values[count] = x.values[at];
      count += x.values[at] == 0 ? 0 : 1;
    }
    x.count = count;
    return x;
  }

  private void append(int feature, double value, Vec rest, Vec out, int position) {
    int element = starts[feature], categories = counts[feature];
    if (categories > 1) {
      if (!(value >= 0 && value < categories && value == (int) value)) {
        throw new Invalid(
            "holds " + value + ", which is not one of its " + categories + " categories", position);
      }
      element += (int) value;
      value = 1;
    }
    for (int at = 0; at < rest.count; at++) {
      out.add(element * rest.size + rest.indices[at], rest.values[at] * value);
    }
  }
}
