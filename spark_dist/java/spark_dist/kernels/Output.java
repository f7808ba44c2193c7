package spark_dist.kernels;

/** A buffer that is reused for each row, and can be a column's value. */
public interface Output {
  /** A copy in Catalyst's form. */
  Object toSpark();
}
