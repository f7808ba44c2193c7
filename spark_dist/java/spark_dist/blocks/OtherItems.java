package spark_dist.blocks;

import org.apache.spark.api.java.function.Function;

/** Whether a piece of a result belongs to no shard: the number in its first bytes is negative. */
public final class OtherItems implements Function<Object, Object> {
  private final int digits;

  public OtherItems(int digits) {
    this.digits = digits;
  }

  public Object call(Object piece) {
    for (int at = 0; at < digits; at++) {
      if (((byte[]) piece)[at] == '-') return Boolean.TRUE;
    }
    return Boolean.FALSE;
  }
}
