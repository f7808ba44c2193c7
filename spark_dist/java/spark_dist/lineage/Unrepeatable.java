package spark_dist.lineage;

/** Says what may give other rows or values when it is evaluated again. */
final class Unrepeatable extends RuntimeException {
  Unrepeatable(String what) {
    super(what, null, false, false); // no stack trace
  }
}
