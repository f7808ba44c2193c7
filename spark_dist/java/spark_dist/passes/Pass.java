package spark_dist.passes;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction;

/**
 * A pass that reduces a partition to one record, or an empty partition to none.
 *
 * <p>A record is little-endian doubles: -1 and then the summary. For a `BadValue` it is the
 * column's position and then text, since Spark would retry a task that throws.
 */
public abstract class Pass implements FlatMapFunction<Object, Object> {
  protected abstract double[] summarize(Iterator<?> items);

  /** Bytes that follow the summary that was just made. They are padded to whole doubles. */
  protected byte[] text() {
    return new byte[0];
  }

  public Iterator<Object> call(Object partition) {
    Iterator<?> items = (Iterator<?>) partition;
    if (!items.hasNext()) return Collections.<Object>emptyList().iterator();
    byte[] record;
    try {
      double[] summary = summarize(items);
      byte[] text = text();
      record = new byte[8 * (1 + summary.length + (text.length + 7) / 8)];
      System.arraycopy(text, 0, record, 8 * (1 + summary.length), text.length);
      littleEndian(record).asDoubleBuffer().put(-1.0).put(summary);
    } catch (BadValue bad) {
      record = recordOf(bad);
    }
    return Collections.<Object>singletonList(record).iterator();
  }

  public static byte[] recordOf(BadValue bad) {
    byte[] text = bad.getMessage().getBytes(StandardCharsets.UTF_8);
    return littleEndian(new byte[8 + text.length]).putDouble(bad.column).put(text).array();
  }

  /** An earlier pass's summary. Throws what that pass met. */
  public static double[] summaryOf(byte[] record) {
    ByteBuffer bytes = littleEndian(record);
    int column = (int) bytes.getDouble();
    if (column >= 0) {
      throw new BadValue(column, new String(record, 8, record.length - 8, StandardCharsets.UTF_8));
    }
    double[] summary = new double[record.length / 8 - 1];
    bytes.asDoubleBuffer().get(summary);
    return summary;
  }

  public static ByteBuffer littleEndian(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }
}
