import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URLDecoder;
import java.util.Arrays;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.SequenceFile.CompressionType;
import org.apache.hadoop.io.SequenceFile.Writer;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.mapred.LocalClientProtocolProvider;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.streaming.StreamJob;
import org.apache.hadoop.util.ReflectionUtils;
import org.apache.hadoop.util.ToolRunner;

/**
 * Does all of Hadoop's side of the Streaming comparison in one JVM. Each line of stdin is a command, as URL-encoded
 * words. Its answer goes to the file that the second word names, and then its status to stdout.
 */
public class StreamingDriver {
  public static void main(String[] unused) throws IOException {
    PrintStream statuses = System.out;
    System.setOut(System.err);
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = commands.readLine()) != null; ) {
      String[] words =
          Arrays.stream(line.split(" ", -1)).map(word -> URLDecoder.decode(word, UTF_8)).toArray(String[]::new);
      String[] arguments = Arrays.copyOfRange(words, 2, words.length);
      int status = 0;
      try (PrintStream answer = new PrintStream(words[1], UTF_8)) {
        switch (words[0]) {
          case "stream" -> status = stream(arguments, answer);
          case "write" -> write(arguments);
          default -> dump(arguments[0], answer);
        }
      } catch (Exception error) {
        // As the JVM ends when `hadoop jar` throws.
        error.printStackTrace();
        status = 1;
      }
      statuses.println(status);
    }
    System.exit(0);
  }

  /** Runs a job, and answers with its counters. */
  static int stream(String[] arguments, PrintStream answer) throws Exception {
    var job =
        new StreamJob() {
          String counters() throws IOException {
            return running_.getCounters().toString();
          }
        };
    int status = ToolRunner.run(job, arguments);
    answer.println(status == 0 ? job.counters() : "");
    return status;
  }

  /** Takes a path, a key class, a value class, a type of compression, a codec and a number of records. */
  static void write(String[] arguments) throws IOException {
    Configuration conf = new Configuration();
    conf.setInt("io.seqfile.compress.blocksize", 50_000);
    Random random = new Random(1);
    var metadata = new SequenceFile.Metadata();
    metadata.set(new Text("made by"), new Text("a test"));
    var codec = new CompressionCodecFactory(conf).getCodecByName(arguments[4]);
    try (Writer writer =
        SequenceFile.createWriter(
            conf,
            Writer.file(new Path(arguments[0])),
            Writer.keyClass(make(arguments[1], random).getClass()),
            Writer.valueClass(make(arguments[2], random).getClass()),
            Writer.compression(CompressionType.valueOf(arguments[3]), codec),
            Writer.metadata(metadata))) {
      for (int left = Integer.parseInt(arguments[5]); left > 0; left--) {
        writer.append(make(arguments[1], random), make(arguments[2], random));
      }
    }
  }

  static Writable make(String name, Random random) {
    long number = random.nextLong() >> random.nextInt(64);
    String text = ("é" + Long.toHexString(random.nextLong())).repeat(random.nextInt(20) == 0 ? 12 : 1);
    return switch (name) {
      case "Text" -> new Text(text);
      case "Bytes" -> new BytesWritable(text.getBytes(UTF_8));
      case "Boolean" -> new BooleanWritable(number < 0);
      case "Byte" -> new ByteWritable((byte) number);
      case "Short" -> new ShortWritable((short) number);
      case "Int" -> new IntWritable((int) number);
      case "Long" -> new LongWritable(random.nextLong());
      case "VInt" -> new VIntWritable((int) number);
      case "VLong" -> new VLongWritable(number);
      case "Float" -> new FloatWritable((short) number / 8f);
      case "Double" -> new DoubleWritable((int) number / 4096.0);
      default -> NullWritable.get();
    };
  }

  /** Answers with a SequenceFile's classes, compression and records. */
  static void dump(String path, PrintStream answer) throws IOException {
    Configuration conf = new Configuration();
    try (var reader = new SequenceFile.Reader(conf, SequenceFile.Reader.file(new Path(path)))) {
      Object codec = reader.isCompressed() ? reader.getCompressionCodec().getClass() : "";
      answer.println(
          reader.getKeyClass() + " " + reader.getValueClass() + " " + reader.getCompressionType() + " " + codec);
      Writable key = (Writable) ReflectionUtils.newInstance(reader.getKeyClass(), conf);
      Writable value = (Writable) ReflectionUtils.newInstance(reader.getValueClass(), conf);
      while (reader.next(key, value)) {
        answer.println(key + "\t" + value);
      }
    }
  }

  /** The local runner, but with the number of maps that a cluster would aim for, where it would aim for one. */
  public static class Runner extends LocalClientProtocolProvider {
    @Override
    public ClientProtocol create(Configuration conf) throws IOException {
      String maps = conf.get("mapreduce.job.maps");
      ClientProtocol runner = super.create(conf);
      conf.set("mapreduce.job.maps", maps);
      return runner;
    }
  }
}
