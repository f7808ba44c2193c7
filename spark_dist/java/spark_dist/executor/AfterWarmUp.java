package spark_dist.executor;

import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction;

/** Passes a partition through, once the Python workers of any {@link WarmUp} are idle. */
public final class AfterWarmUp implements FlatMapFunction<Object, Object> {
  @SuppressWarnings("unchecked")
  public Iterator<Object> call(Object items) throws InterruptedException {
    WarmUp.await();
    return (Iterator<Object>) items;
  }
}
