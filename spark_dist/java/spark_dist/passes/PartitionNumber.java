package spark_dist.passes;

import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.Function;

/** The key of a record in a shuffle, by which records are merged in the same order every time. */
public final class PartitionNumber implements Function<Object, Object> {
  public Object call(Object record) {
    return Integer.valueOf(TaskContext.getPartitionId());
  }
}
