import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/**
 * Runs each argument, a script that ends with a SELECT, on a local Flink. Then it prints over and over a line with
 * the rows that all changelogs add up to, sorted. A row that was retracted too often, or added twice, has its count behind it.
 */
public class Query {
    public static void main(String[] scripts) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var counts = new ConcurrentSkipListMap<String, Integer>();
        for (String script : scripts) {
            TableResult result = submit(script);
            new Thread(() -> result.collect().forEachRemaining(row -> count(row, counts))).start();
        }
        while (!System.out.checkError()) {
            var rows = new ArrayList<String>();
            counts.forEach((row, count) -> rows.add(count == 1 ? row : row + " x" + count));
            System.out.println(String.join(";", rows));
            Thread.sleep(500);
        }
        Runtime.getRuntime().halt(0);
    }

    static TableResult submit(String script) {
        var config = new Configuration();
        for (String key : new String[] {"rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
            config.setString(key, "127.0.0.1");
        }
        config.setString("restart-strategy.type", "none");
        config.setString("parallelism.default", "2");
        var tables = TableEnvironment.create(config);
        TableResult result = null;
        for (String statement : script.strip().split(";")) {
            if (statement.strip().startsWith("SET")) {
                String[] parts = statement.split("'");
                tables.getConfig().set(parts[1], parts[3]);
            } else {
                result = tables.executeSql(statement);
            }
        }
        return result;
    }

    static void count(Row row, Map<String, Integer> counts) {
        boolean adds = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER;
        counts.merge(text(row), adds ? 1 : -1, (old, step) -> old + step == 0 ? null : old + step);
    }

    static String text(Object value) {
        if (value instanceof Row row) {
            var fields = IntStream.range(0, row.getArity()).mapToObj(at -> text(row.getField(at)));
            return fields.collect(Collectors.joining("|"));
        } else if (value instanceof byte[] bytes) {
            return HexFormat.of().formatHex(bytes);
        } else if (value instanceof Object[] array) {
            return Arrays.toString(array);
        }
        return value instanceof BigDecimal number ? number.toPlainString() : String.valueOf(value);
    }
}
