package spark_dist.lineage;

/** Says what may give other rows or values when it is evaluated again. */
final class Unrepeatable extends RuntimeException {
  /** If it is work that a cache would save, what tells this use of it from others. Or else null. */
  final Object id;

  Unrepeatable(String what) {
    this(what, null);
  }

  Unrepeatable(String what, Object id) {
    super(what, null, false, false); // no stack trace
    this.id = id;
  }
}
