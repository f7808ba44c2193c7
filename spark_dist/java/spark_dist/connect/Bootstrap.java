package spark_dist.connect;

import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.sql.api.java.UDF2;
import org.codehaus.commons.compiler.CompileException;
import org.codehaus.commons.compiler.util.resource.MapResourceCreator;
import org.codehaus.commons.compiler.util.resource.Resource;
import org.codehaus.commons.compiler.util.resource.ResourceFinder;
import org.codehaus.commons.compiler.util.resource.StringResource;
import org.codehaus.janino.ClassLoaderIClassLoader;
import org.codehaus.janino.Compiler;
import scala.collection.Seq;

/**
 * A UDF that compiles sources against a Connect server's own Spark, for a client without Java.
 *
 * <p>It is the one class that ships compiled. tests/connect/test_bootstrap.py holds Bootstrap.class
 * to this source, and says how to make it anew.
 */
public final class Bootstrap implements UDF2<Seq<String>, Seq<String>, Map<String, byte[]>> {
  /** The class files, by their paths in a jar. */
  public Map<String, byte[]> call(Seq<String> paths, Seq<String> texts)
      throws CompileException, IOException {
    Resource[] sources = new Resource[paths.length()];
    for (int at = 0; at < sources.length; at++) {
      sources[at] = new StringResource(paths.apply(at), texts.apply(at));
    }
    Map<String, byte[]> classes = new HashMap<String, byte[]>();
    Compiler compiler = new Compiler();
    compiler.setIClassLoader(new ClassLoaderIClassLoader(UDF2.class.getClassLoader()));
    compiler.setClassFileCreator(new MapResourceCreator(classes));
    compiler.setClassFileFinder(ResourceFinder.EMPTY_RESOURCE_FINDER);
    compiler.compile(sources);
    return classes;
  }
}
