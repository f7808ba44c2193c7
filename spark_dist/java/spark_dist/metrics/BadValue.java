package spark_dist.metrics;

/** A value that no metric can use. Its message completes "the column holds". */
final class BadValue extends RuntimeException {
  final int column;

  BadValue(int column, String what) {
    super(what);
    this.column = column;
  }
}
