import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.util.ToolRunner;

/**
 * Runs `hadoop fs` for each line of a file, whose words are separated by tabs, all in one JVM.
 * For each it prints the exit status, and stdout and stderr in Base64.
 */
public class FsShellDriver {
  public static void main(String[] arguments) throws Exception {
    PrintStream results = System.out;
    Base64.Encoder base64 = Base64.getEncoder();
    for (String line : Files.readAllLines(Path.of(arguments[0]))) {
      ByteArrayOutputStream out = new ByteArrayOutputStream(), err = new ByteArrayOutputStream();
      System.setOut(new PrintStream(out, true, "UTF-8"));
      System.setErr(new PrintStream(err, true, "UTF-8"));
      int status = ToolRunner.run(new FsShell(new Configuration()), line.split("\t"));
      String streams = base64.encodeToString(out.toByteArray()) + " " + base64.encodeToString(err.toByteArray());
      results.println((status & 255) + " " + streams);
    }
    System.exit(0);
  }
}
