package spark_dist;

import java.io.ByteArrayOutputStream;
import java.util.Collections;
import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.storage.BlockManagerId;

/** One record for a partition: where it is, a newline, then the header of each block. */
public final class Inventory implements FlatMapFunction {
  public Iterator call(Object partition) throws Exception {
    BlockManagerId here = Local.blockManager().blockManagerId();
    ByteArrayOutputStream record = new ByteArrayOutputStream();
    record.write((here.executorId() + "\n").getBytes("UTF-8"));
    for (Iterator blocks = (Iterator) partition; blocks.hasNext(); ) {
      record.write((byte[]) blocks.next(), 0, BlockBuilder.HEADER_BYTES);
    }
    return Collections.singletonList(record.toByteArray()).iterator();
  }
}
