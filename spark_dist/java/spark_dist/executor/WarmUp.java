package spark_dist.executor;

import java.util.ArrayList;
import java.util.Iterator;
import java.util.Properties;
import java.util.UUID;
import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskContext$;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.rdd.RDD;
import scala.Option;

/**
 * Passes a partition through, and starts the executor's Python workers in the background.
 *
 * <p>Each worker computes a Python RDD's partition outside any task, so it holds no slot. Spark
 * then keeps it in the pool of idle workers, where later tasks find it.
 */
public final class WarmUp implements FlatMapFunction<Object, Object> {
  private static final long WAIT_MILLISECONDS = 20000;
  private static String latest;
  private static volatile Thread starter;

  private final String id = UUID.randomUUID().toString();
  final RDD<?> python;
  final Partition partition;
  final int workers;

  public WarmUp(RDD<?> python, int workers) {
    this.python = python;
    this.partition = python.partitions()[0];
    this.workers = workers;
  }

  /** A task that did not wait would find no idle worker, and start one more. */
  public static void await() throws InterruptedException {
    Thread running = starter;
    if (running != null) running.join(WAIT_MILLISECONDS);
    if (starter == running) starter = null; // so that one that hangs delays only the first task
  }

  @SuppressWarnings("unchecked")
  public Iterator<Object> call(Object items) {
    synchronized (WarmUp.class) {
      if (!id.equals(latest) && (starter == null || !starter.isAlive())) {
        latest = id;
        Thread thread = new Starter(this, TaskContext.get().getLocalProperties());
        thread.start();
        starter = thread;
      }
    }
    return (Iterator<Object>) items;
  }

  private static final class Starter extends Thread {
    private final WarmUp warmUp;
    private final Properties properties = new Properties();

    Starter(WarmUp warmUp, Properties ofTask) {
      super("spark-dist-warm-up");
      setDaemon(true);
      this.warmUp = warmUp;
      properties.putAll(ofTask); // some are part of the key of the workers' pool
    }

    public void run() {
      // All are taken before any is given back, or one worker would be used again and again.
      ArrayList<Reader> readers = new ArrayList<Reader>();
      try {
        while (readers.size() < warmUp.workers) {
          TaskContext context = TaskContext$.MODULE$.empty();
          context.getLocalProperties().putAll(properties);
          readers.add(new Reader(context, warmUp.python.compute(warmUp.partition, context)));
        }
      } catch (Throwable error) {
        // A task that needs Python will report it.
      }
      for (int at = 0; at < readers.size(); at++) ((Thread) readers.get(at)).start();
      try {
        for (int at = 0; at < readers.size(); at++) ((Thread) readers.get(at)).join();
      } catch (InterruptedException stopped) {
        interrupt();
      }
    }
  }

  private static final class Reader extends Thread {
    private final TaskContext context;
    private final scala.collection.Iterator<?> output;

    Reader(TaskContext context, scala.collection.Iterator<?> output) {
      super("spark-dist-warm-up-worker");
      this.context = context;
      this.output = output;
    }

    public void run() {
      try {
        TaskContext$.MODULE$.setTaskContext(context);
        while (output.hasNext()) output.next();
      } catch (Throwable error) {
        // As above.
      } finally {
        context.markTaskCompleted(Option.<Throwable>empty());
      }
    }
  }
}
