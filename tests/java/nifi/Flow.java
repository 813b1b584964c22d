import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.apache.nifi.annotation.lifecycle.OnScheduled;
import org.apache.nifi.components.PropertyDescriptor;
import org.apache.nifi.controller.AbstractControllerService;
import org.apache.nifi.controller.ControllerService;
import org.apache.nifi.dbcp.DBCPService;
import org.apache.nifi.distributed.cache.client.Deserializer;
import org.apache.nifi.distributed.cache.client.DistributedMapCacheClient;
import org.apache.nifi.distributed.cache.client.Serializer;
import org.apache.nifi.json.JsonTreeReader;
import org.apache.nifi.logging.ComponentLog;
import org.apache.nifi.processor.Processor;
import org.apache.nifi.processor.ProcessorInitializationContext;
import org.apache.nifi.util.MockFlowFile;
import org.apache.nifi.util.MockProcessContext;
import org.apache.nifi.util.MockProcessSession;
import org.apache.nifi.util.ReflectionUtils;
import org.apache.nifi.util.SharedSessionState;
import org.apache.nifi.util.TestRunner;
import org.apache.nifi.util.TestRunners;

/**
 * Runs the NiFi processors that the tables of a page name, the first of which is ListenHTTP. Its arguments are
 * the page's text and a JDBC URL. It prints each FlowFile that leaves the last processor after its
 * `cdc.event.type`, and ends once its input is closed and its queue is empty.
 *
 * <p>Maven Central has NiFi's processors but not the whole of NiFi, so this class stands in for the queues, the
 * scheduler, the connection pool and the map cache.
 */
public class Flow {
    static final Pattern ROW = Pattern.compile("(?m)^\\| `(\\w+)` \\|(.*)\\| `([\\w-]+)` \\|$");
    static final Pattern PROPERTY = Pattern.compile("`([^`]+)` = `([^`]+)`");
    /** The queue behind ListenHTTP applies backpressure at this many FlowFiles. */
    static final int QUEUE_LIMIT = 3;
    static final AtomicLong IDS = new AtomicLong();
    static final LinkedBlockingQueue<MockFlowFile> QUEUE = new LinkedBlockingQueue<>();

    public static void main(String[] arguments) {
        try {
            run(arguments[0], arguments[1]);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static void run(String page, String database) throws Exception {
        var steps = new ArrayList<Step>();
        for (var row : ROW.matcher(page).results().toList()) {
            steps.add(Step.of(row.group(1), row.group(2), row.group(3), page, database));
        }
        Step listener = steps.remove(0);
        listener.processor.onTrigger(listener.context, () -> new ListenerSession(listener));
        System.err.println("listening");
        var input = new Thread(() -> new java.util.Scanner(System.in).hasNext());
        input.start();
        while (input.isAlive() || !QUEUE.isEmpty()) {
            MockFlowFile batch = QUEUE.poll(100, TimeUnit.MILLISECONDS);
            applyBackpressure(listener);
            List<MockFlowFile> files = batch == null ? List.of() : List.of(batch);
            for (Step step : steps) {
                files = files.stream().flatMap(file -> step.trigger(file).stream()).toList();
            }
            var lines = new StringBuilder();
            for (MockFlowFile file : files) {
                lines.append(file.getAttribute("cdc.event.type")).append(' ').append(file.getContent()).append('\n');
            }
            System.out.write(lines.toString().getBytes(StandardCharsets.UTF_8));
        }
        System.out.flush();
    }

    static synchronized void applyBackpressure(Step listener) {
        boolean isFull = QUEUE.size() >= QUEUE_LIMIT;
        listener.context.setUnavailableRelationships(isFull ? listener.processor.getRelationships() : Set.of());
    }

    static <T> T proxy(Class<T> type, InvocationHandler handler) {
        return type.cast(Proxy.newProxyInstance(Flow.class.getClassLoader(), new Class<?>[] {type}, handler));
    }

    record Step(Processor processor, MockProcessContext context, String relationship) {
        static Step of(String name, String properties, String relationship, String page, String database)
                throws Exception {
            var type = Class.forName("org.apache.nifi.processors.standard." + name);
            var processor = (Processor) type.getConstructor().newInstance();
            TestRunner runner = TestRunners.newTestRunner(processor);
            runner.setValidateExpressionUsage(false);
            // The harness's own logger keeps every message, and with it every FlowFile.
            var log = proxy(ComponentLog.class, (self, method, values) -> {
                if (Set.of("warn", "error").contains(method.getName())) {
                    System.err.println(name + ": " + Arrays.deepToString(values));
                }
                return method.getReturnType() == boolean.class ? false : null;
            });
            processor.initialize(proxy(ProcessorInitializationContext.class, (self, method, values) ->
                    switch (method.getName()) {
                        case "getLogger" -> log;
                        case "getIdentifier" -> name;
                        default -> null;
                    }));
            var names = new HashMap<String, String>();
            for (PropertyDescriptor property : processor.getPropertyDescriptors()) {
                names.put(property.getDisplayName(), property.getName());
                ControllerService service = switch (property.getDisplayName()) {
                    case "Record Reader" -> property.isRequired() ? new JsonTreeReader() : null;
                    case "Database Connection Pooling Service" -> new Pool(DriverManager.getConnection(database));
                    case "Distributed Cache Service" -> new Cache();
                    default -> null;
                };
                if (service != null) {
                    runner.addControllerService(property.getName(), service);
                    runner.enableControllerService(service);
                    runner.setProperty(property, property.getName());
                }
            }
            PROPERTY.matcher(properties).results().forEach(
                    it -> runner.setProperty(names.getOrDefault(it.group(1), it.group(1)), it.group(2)));
            if (names.containsKey("Jolt Specification")) {
                runner.setProperty(names.get("Jolt Specification"), page.split("```json")[1].split("```")[0].strip());
            }
            runner.assertValid();
            ReflectionUtils.invokeMethodsWithAnnotation(OnScheduled.class, processor, runner.getProcessContext());
            return new Step(processor, (MockProcessContext) runner.getProcessContext(), relationship);
        }

        List<MockFlowFile> trigger(MockFlowFile file) {
            var state = new SharedSessionState(processor, IDS);
            var session = new MockProcessSession(state, processor);
            state.getFlowFileQueue().offer(file);
            processor.onTrigger(context, () -> session);
            if (!state.getFlowFileQueue().isEmpty() || !session.getFlowFilesForRelationship("failure").isEmpty()) {
                throw new IllegalStateException(processor + " has failed on " + file.getContent());
            }
            session.getFlowFilesForRelationship("duplicate").forEach(it -> System.err.println("duplicate"));
            return session.getFlowFilesForRelationship(relationship);
        }
    }

    static class ListenerSession extends MockProcessSession {
        final Step listener;

        ListenerSession(Step listener) {
            super(new SharedSessionState(listener.processor, IDS), listener.processor);
            this.listener = listener;
        }

        /** Takes as long as a slow disk would, so that some kills fall between a batch and its answer. */
        @Override
        public void commitAsync(Runnable onSuccess, Consumer<Throwable> onFailure) {
            super.commitAsync(() -> {
                QUEUE.addAll(getFlowFilesForRelationship(listener.relationship));
                applyBackpressure(listener);
                System.err.println("received");
                java.util.concurrent.locks.LockSupport.parkNanos(60_000_000);
                onSuccess.run();
            }, onFailure);
        }
    }

    static class Pool extends AbstractControllerService implements DBCPService {
        final Connection kept;

        Pool(Connection connection) {
            kept = proxy(Connection.class, (self, method, values) ->
                    method.getName().equals("close") ? null : method.invoke(connection, values));
        }

        @Override
        public Connection getConnection() {
            return kept;
        }
    }

    /** Has only what DetectDuplicate calls. */
    static class Cache extends AbstractControllerService implements DistributedMapCacheClient {
        final Map<Object, Object> entries = new HashMap<>();

        @SuppressWarnings("unchecked")
        public <K, V> V getAndPutIfAbsent(K key, V value, Serializer<K> keys, Serializer<V> values, Deserializer<V> reader) {
            return (V) entries.putIfAbsent(key, value);
        }

        public <K, V> boolean putIfAbsent(K key, V value, Serializer<K> keys, Serializer<V> values) {
            throw new UnsupportedOperationException();
        }

        public <K, V> void put(K key, V value, Serializer<K> keys, Serializer<V> values) {
            throw new UnsupportedOperationException();
        }

        public <K, V> V get(K key, Serializer<K> keys, Deserializer<V> reader) {
            throw new UnsupportedOperationException();
        }

        public <K> boolean containsKey(K key, Serializer<K> keys) {
            throw new UnsupportedOperationException();
        }

        public <K> boolean remove(K key, Serializer<K> keys) {
            throw new UnsupportedOperationException();
        }

        public long removeByPattern(String pattern) {
            throw new UnsupportedOperationException();
        }

        public void close() {}
    }
}
