package spark_dist.loading;

import java.io.IOException;
import java.util.Base64;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/** Reads a small folder on the driver. Hadoop verifies the checksums that its file system keeps. */
public final class Folders {
  /**
   * The data files in Base64, each followed by a space: py4j decodes a byte[] a byte at a time.
   * Null unless each one's name matches the pattern, and they have at most so many bytes in all.
   */
  public String read(Configuration conf, String path, String pattern, int most) throws IOException {
    Path folder = new Path(path);
    FileSystem system = folder.getFileSystem(conf);
    FileStatus[] files = system.listStatus(folder);
    long size = 0;
    for (FileStatus file : files) {
      if (isHidden(file)) continue;
      size += file.getLen();
      if (size > most || !file.isFile() || !file.getPath().getName().matches(pattern)) return null;
    }
    StringBuilder encoded = new StringBuilder();
    for (FileStatus file : files) {
      if (isHidden(file)) continue;
      byte[] bytes = new byte[(int) file.getLen()];
      FSDataInputStream stream = system.open(file.getPath());
      try {
        stream.readFully(bytes);
      } finally {
        stream.close();
      }
      encoded.append(Base64.getEncoder().encodeToString(bytes)).append(' ');
    }
    return encoded.toString();
  }

  private static boolean isHidden(FileStatus file) {
    String name = file.getPath().getName();
    return name.startsWith("_") || name.startsWith(".");
  }
}
