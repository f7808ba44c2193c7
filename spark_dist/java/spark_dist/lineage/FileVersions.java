package spark_dist.lineage;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.EtagSource;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.execution.datasources.FileStatusWithMetadata;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.PartitionDirectory;
import scala.collection.Iterator;
import scala.collection.immutable.List;
import scala.collection.immutable.Nil$;

/** The digest of the files that a relation reads, both as Spark listed them and as they are now. */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
final class FileVersions {
  private static final String LISTED = "org.apache.spark.sql.execution.datasources.InMemoryFileIndex";
  private static final int MOST_FILES = 20000, MOST_REMOTE_FOLDERS = 100;
  private static final long COARSE_MILLISECONDS = 2000L;

  private FileVersions() {}

  static String of(HadoopFsRelation relation) throws IOException {
    String format = relation.fileFormat().getClass().getName();
    String index = relation.location().getClass().getName();
    // Spark lists a catalog's partitions as it plans, and only those that the filters leave.
    if (!index.equals(LISTED) || !format.startsWith("org.apache.spark.")) {
      throw new Unrepeatable("a table whose files a catalog or a library chooses");
    }
    Digest digest = new Digest().add(format).add(relation.bucketSpec());
    digest.add(relation.dataSchema().json()).add(relation.partitionSchema().json());
    for (Iterator each = relation.options().iterator(); each.hasNext(); ) {
      scala.Tuple2 option = (scala.Tuple2) each.next();
      digest.add(option._1()).add(option._2());
      if (String.valueOf(option._2()).toLowerCase(Locale.ROOT).equals("dropmalformed")) {
        throw new Unrepeatable("a reader that drops lines by the columns that are read");
      }
    }
    Map<Object, Object> folders = new TreeMap<Object, Object>();
    List none = Nil$.MODULE$;
    int count = 0;
    for (Iterator parts = relation.location().listFiles(none, none).iterator(); parts.hasNext(); ) {
      PartitionDirectory part = (PartitionDirectory) parts.next();
      digest.add(part.values().toSeq(relation.partitionSchema()));
      for (Iterator files = part.files().iterator(); files.hasNext(); ) {
        if (++count > MOST_FILES) throw new Unrepeatable("more than " + MOST_FILES + " files");
        FileStatus listed = ((FileStatusWithMetadata) files.next()).fileStatus();
        Path path = listed.getPath();
        digest.add(path).add(listed.getLen() + " " + listed.getModificationTime());
        folders.putIfAbsent(path.getParent(), new ArrayList<Object>());
        ((ArrayList) folders.get(path.getParent())).add(path);
      }
    }
    Configuration conf =
        relation.sparkSession().sessionState().newHadoopConfWithOptions(relation.options());
    addSettings(relation.sparkSession().sparkContext().hadoopConfiguration(), digest);
    for (java.util.Iterator each = folders.values().iterator(); each.hasNext(); ) {
      ArrayList paths = (ArrayList) each.next();
      if (!isLocal((Path) paths.get(0)) && folders.size() > MOST_REMOTE_FOLDERS) {
        throw new Unrepeatable("files in more than " + MOST_REMOTE_FOLDERS + " folders");
      }
      addFolder(paths, conf, digest);
    }
    return digest.finish();
  }

  /** Not Hadoop's defaults, of which it adds more as its classes load. */
  private static void addSettings(Configuration conf, Digest digest) {
    Map<Object, Object> given = new TreeMap<Object, Object>();
    for (java.util.Iterator each = conf.iterator(); each.hasNext(); ) {
      Map.Entry setting = (Map.Entry) each.next();
      String[] sources = conf.getPropertySources((String) setting.getKey());
      boolean isLoaded = sources != null && sources[sources.length - 1].endsWith(".xml");
      if (!isLoaded) given.put(setting.getKey(), setting.getValue());
    }
    digest.add(given);
  }

  /** One request to the file system, for files of one folder. */
  private static void addFolder(ArrayList paths, Configuration conf, Digest digest)
      throws IOException {
    Path first = (Path) paths.get(0);
    FileSystem system = first.getFileSystem(conf);
    FileStatus[] all = system.listStatus(paths.size() == 1 ? first : first.getParent());
    Map<Object, Object> byName = new HashMap<Object, Object>();
    for (int at = 0; at < all.length; at++) byName.put(all[at].getPath().getName(), all[at]);
    for (int at = 0; at < paths.size(); at++) {
      FileStatus now = (FileStatus) byName.get(((Path) paths.get(at)).getName());
      if (now == null) throw new Unrepeatable("a file that has gone");
      digest.add(now.getLen() + " " + now.getModificationTime()).add(version(now));
    }
  }

  /** What changes with the file's bytes, even if its size and its time of modification do not. */
  private static Object version(FileStatus file) throws IOException {
    String tag = file instanceof EtagSource ? ((EtagSource) file).getEtag() : null;
    if (tag != null && !tag.isEmpty()) return tag;
    long time = file.getModificationTime();
    // Where times are whole seconds, the next write might get this one's.
    boolean isRecent = Math.abs(System.currentTimeMillis() - time) < COARSE_MILLISECONDS;
    if (time == 0 || (time % 1000 == 0 && isRecent)) throw new Unrepeatable("a file of unknown age");
    if (isLocal(file.getPath())) {
      java.nio.file.Path local = Paths.get(file.getPath().toUri().getPath(), new String[0]);
      return Files.readAttributes(local, "unix:ino,ctime", new LinkOption[0]);
    }
    boolean isHdfs = file.getClass().getName().startsWith("org.apache.hadoop.hdfs.");
    return isHdfs ? Terms.field(file, "fileId") : "";
  }

  private static boolean isLocal(Path path) {
    return "file".equals(path.toUri().getScheme());
  }
}
