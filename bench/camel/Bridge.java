import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.kafka.KafkaConstants;
import org.apache.camel.impl.DefaultCamelContext;

/**
 * Camel's route from HTTP to a topic, at its fastest. It answers once Kafka has, and stores nothing.
 * The arguments are its URL, the brokers and the topic.
 */
public class Bridge {
    public static void main(String[] args) throws Exception {
        DefaultCamelContext camel = new DefaultCamelContext();
        camel.setStreamCaching(false);
        camel.addRoutes(new RouteBuilder() {
            @Override
            public void configure() {
                from("netty-http:" + args[0])
                    .convertBodyTo(byte[].class)
                    .setHeader(KafkaConstants.KEY, header("Relay-Group"))
                    .removeHeaders("*", KafkaConstants.KEY, "Idempotency-Key")
                    .to("kafka:" + args[2] + "?brokers=" + args[1] + "&lingerMs=0&recordMetadata=false"
                        + "&valueSerializer=org.apache.kafka.common.serialization.ByteArraySerializer")
                    .removeHeaders("*")
                    .setBody(constant(""));
            }
        });
        camel.start();
        System.out.println("the bridge is ready");
        Thread.currentThread().join();
    }
}
