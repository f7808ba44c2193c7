package spark_dist.scoring;

import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.util.LinkedHashMap;
import org.codehaus.commons.compiler.CompileException;
import org.codehaus.commons.compiler.util.resource.Resource;
import org.codehaus.commons.compiler.util.resource.ResourceFinder;
import org.codehaus.janino.JavaSourceClassLoader;
import org.codehaus.janino.SimpleCompiler;

/** Compiles scorers, and those kernels that they use, once in each JVM. */
final class Classes extends ResourceFinder {
  private static final String KERNELS = "spark_dist/kernels/";
  private static final int MOST_SCORERS = 256;
  private static final ClassLoader JAR = Classes.class.getClassLoader();
  private static final ClassLoader LIBRARY = new JavaSourceClassLoader(JAR, new Classes(), "UTF-8");
  private static final LinkedHashMap<String, Object> SCORERS =
      new LinkedHashMap<String, Object>(16, 0.75f, true);

  static synchronized Class<?> kernel(String name) throws ClassNotFoundException {
    return LIBRARY.loadClass(KERNELS.replace('/', '.') + name);
  }

  /** Models of the same shape have the same source, and share a class that is already warm. */
  static synchronized Class<?> scorer(String source)
      throws ClassNotFoundException, CompileException {
    Class<?> found = (Class<?>) SCORERS.get(source);
    if (found != null) return found;
    SimpleCompiler compiler = new SimpleCompiler();
    compiler.setParentClassLoader(LIBRARY);
    compiler.cook(source);
    found = compiler.getClassLoader().loadClass("CompiledScorer");
    SCORERS.put(source, found);
    if (SCORERS.size() > MOST_SCORERS) SCORERS.remove(SCORERS.keySet().iterator().next());
    return found;
  }

  public Resource findResource(final String path) {
    final URL url = path.startsWith(KERNELS) ? JAR.getResource(path) : null;
    if (url == null) return null;
    return new Resource() {
      public InputStream open() throws IOException {
        return url.openStream();
      }

      public String getFileName() {
        return path;
      }

      public long lastModified() {
        return 0L;
      }
    };
  }
}
