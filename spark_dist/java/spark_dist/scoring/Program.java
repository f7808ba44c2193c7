package spark_dist.scoring;

import java.lang.reflect.Constructor;
import java.util.WeakHashMap;
import org.codehaus.commons.compiler.CompileException;

/** The kernels and scorers that compiler/program.py describes. Each is built on first use. */
public final class Program {
  /** The bits of the NaN that stands for a null number. */
  public static final long NULL_BITS = 0x7ff8_0000_6e75_6c6cL;

  // Arrays are equal only to themselves, so a program lasts as long as its broadcast does.
  private static final WeakHashMap<Object, Object> DECODED = new WeakHashMap<Object, Object>();

  private final Object[] kernels;
  private final Object[] scorers;

  private Program(Object[] parts) {
    kernels = (Object[]) parts[0];
    scorers = (Object[]) parts[1];
  }

  public static synchronized Program of(byte[] encoded) {
    if (!DECODED.containsKey(encoded)) DECODED.put(encoded, new Program(Values.decode(encoded)));
    return (Program) DECODED.get(encoded);
  }

  /** A new `kernels.Scorer`, for one thread. */
  public synchronized Object scorer(int number) {
    Object[] parts = (Object[]) scorers[number], given = (Object[]) parts[2];
    Object[] objects = new Object[given.length];
    try {
      for (int at = 0; at < given.length; at++) {
        if (given[at] instanceof Integer) objects[at] = kernel(((Integer) given[at]).intValue());
        if (given[at] instanceof String) objects[at] = create((String) given[at], new Object[0]);
      }
      Object[] arguments = {((double[]) parts[1]).clone(), objects, parts[3], parts[4], parts[5]};
      return Classes.scorer((String) parts[0]).getConstructors()[0].newInstance(arguments);
    } catch (ReflectiveOperationException error) {
      throw failure(error);
    } catch (CompileException error) {
      throw failure(error);
    }
  }

  private Object kernel(int number) throws ReflectiveOperationException {
    if (kernels[number] instanceof Object[]) {
      Object[] parts = (Object[]) kernels[number];
      kernels[number] = create((String) parts[0], (Object[]) parts[1]);
    }
    return kernels[number];
  }

  private static Object create(String name, Object[] arguments)
      throws ReflectiveOperationException {
    Constructor<?> only = Classes.kernel(name).getConstructors()[0];
    return only.newInstance(arguments);
  }

  private static IllegalStateException failure(Exception cause) {
    return new IllegalStateException(
        "spark_dist cannot compile this model's scoring. Set spark.dist.scoring=mllib.", cause);
  }
}
