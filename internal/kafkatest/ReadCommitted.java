import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Usage: BROKERS TOPIC. Writes the topic's committed records in the form that java.go reads. */
public class ReadCommitted {
  public static void main(String[] args) throws IOException {
    String brokers = args[0];
    String topic = args[1];
    try (var committed = consumer(brokers, "read_committed");
        var uncommitted = consumer(brokers, "read_uncommitted");
        var out = new DataOutputStream(new BufferedOutputStream(System.out, 1 << 16))) {
      List<TopicPartition> partitions =
          committed.partitionsFor(topic).stream()
              .map(p -> new TopicPartition(topic, p.partition()))
              .toList();
      if (partitions.isEmpty()) {
        throw new IOException("no topic " + topic);
      }
      // The committed end would stop short of an open transaction, and hide all behind it.
      Map<TopicPartition, Long> ends = uncommitted.endOffsets(partitions);
      committed.assign(partitions);
      committed.seekToBeginning(partitions);
      while (partitions.stream().anyMatch(p -> committed.position(p) < ends.get(p))) {
        for (var record : committed.poll(Duration.ofMillis(100))) {
          write(out, record, partitions.size());
        }
      }
    }
  }

  static KafkaConsumer<byte[], byte[]> consumer(String brokers, String isolation) {
    return new KafkaConsumer<>(
        Map.of(
            "bootstrap.servers", brokers,
            "isolation.level", isolation,
            "allow.auto.create.topics", "false",
            "fetch.max.wait.ms", "50"),
        new ByteArrayDeserializer(),
        new ByteArrayDeserializer());
  }

  static void write(DataOutputStream out, ConsumerRecord<byte[], byte[]> record, int partitions)
      throws IOException {
    Header[] headers = record.headers().toArray();
    out.writeInt(record.partition());
    out.writeInt(record.key() == null ? -1 : BuiltInPartitioner.partitionForKey(record.key(), partitions));
    out.writeInt(headers.length);
    write(out, record.key());
    write(out, record.value());
    for (Header header : headers) {
      write(out, header.key().getBytes(StandardCharsets.UTF_8));
      write(out, header.value());
    }
  }

  static void write(DataOutputStream out, byte[] bytes) throws IOException {
    out.writeInt(bytes == null ? -1 : bytes.length);
    if (bytes != null) {
      out.write(bytes);
    }
  }
}
