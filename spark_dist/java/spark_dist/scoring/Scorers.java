package spark_dist.scoring;

import java.io.Serializable;
import java.util.function.Supplier;
import org.apache.spark.broadcast.Broadcast;

/** Makes one of a broadcast program's scorers, for each task that asks. */
public final class Scorers implements Supplier<Object>, Serializable {
  private final Broadcast<?> program;
  private final int number;
  /** How many of its expression's children it reads. */
  final int width;

  public Scorers(Broadcast<?> program, int number, int width) {
    this.program = program;
    this.number = number;
    this.width = width;
  }

  public Object get() {
    return Program.of((byte[]) program.value()).scorer(number);
  }

  public boolean equals(Object other) {
    return other instanceof Scorers
        && ((Scorers) other).program.id() == program.id()
        && ((Scorers) other).number == number;
  }

  public int hashCode() {
    return 31 * (int) program.id() + number;
  }

  public String toString() {
    return "#" + number;
  }
}
