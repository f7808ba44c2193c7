package spark_dist.passes;

/** A value that a pass cannot use. Its message completes "the column holds". */
public final class BadValue extends RuntimeException {
  final int column;

  public BadValue(int column, String what) {
    super(what);
    this.column = column;
  }
}
