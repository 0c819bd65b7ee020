import java.util.function.Predicate;
import java.util.stream.IntStream;

/** Prints the cost of a call from Java, as a row of the table of `make bench-languages`. */
public final class Bench {
    private static final int CALLS = 2_000;
    private static final String[] KEYS =
            IntStream.range(0, 1000).mapToObj(i -> "10.0." + i / 250 + "." + i % 250).toArray(String[]::new);

    private static long best(Predicate<String> call) {
        long fastest = Long.MAX_VALUE;
        for (int round = 0; round < 1000; round++) {
            long start = System.nanoTime();
            for (int i = 0; i < CALLS; i++) {
                if (!call.test(KEYS[i % KEYS.length])) throw new AssertionError("refused");
            }
            fastest = Math.min(fastest, System.nanoTime() - start);
        }
        return fastest / CALLS;
    }

    public static void main(String[] args) {
        try (var limiter = new Limiter("1000000/hour token_bucket", null)) {
            long allow = best(key -> limiter.allow(key, 1)), hit = best(key -> limiter.hit(key, 1).allowed());
            System.out.println("| Java (JNA) | " + allow + " | " + hit + " |");
        }
    }
}
