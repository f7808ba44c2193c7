package spark_dist.kernels;

import spark_dist.scoring.Program;

/** A value that a step refuses. Its words follow the name of the step's input at `position`. */
public final class Invalid extends RuntimeException {
  public static final String SKIP_OR_KEEP = ". Set handleInvalid to 'skip' or 'keep' to allow it.";
  public static final String KEEP = ". Set handleInvalid to 'keep' to allow it.";

  final int position;

  public Invalid(String words, int position) {
    super(words, null, false, false);
    this.position = position;
  }

  public static boolean isNull(double number) {
    return Double.doubleToRawLongBits(number) == Program.NULL_BITS;
  }

  public static void refuseNull(Object value) {
    if (value == null) throw new Invalid("holds a null", 0);
  }

  public static double present(double number, int position) {
    if (isNull(number)) throw new Invalid("holds a null", position);
    return number;
  }
}
