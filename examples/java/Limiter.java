import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.jna.Native;
import com.sun.jna.Structure;
import java.time.Duration;
import java.time.temporal.ChronoUnit;

/** Calls librlimit through JNA's direct mapping. Safe to use from any thread, until it is closed. */
public final class Limiter implements AutoCloseable {
    /** The answer to a call. A cost that can never fit has a retryAfter of ChronoUnit.FOREVER. */
    public record Decision(boolean allowed, long remaining, Duration retryAfter) {}

    /** The later fields may be left out: size tells the library where they end. */
    @Structure.FieldOrder({"size", "name"})
    public static final class Options extends Structure {
        public long size;
        public String name;
    }

    // Pointers and size_t are 64 bits wide wherever the library runs.
    private static native long rlimit_new(String limits, Options options, byte[] error, long errorSize);
    private static native void rlimit_free(long limiter);
    private static native int rlimit_allow_checked(long limiter, byte[] key, long keyLen, long cost, byte[] out);
    private static native int rlimit_hit(long limiter, byte[] key, long keyLen, long cost, long[] out);
    private static native String rlimit_strerror(int status);

    static {
        Native.register("librlimit.so.0");
    }

    private long handle;

    /** The limiter is shared by every process that gives the name, or private if the name is null. */
    public Limiter(String limits, String name) {
        var options = new Options();
        options.size = options.size();
        options.name = name;
        var error = new byte[256];
        handle = rlimit_new(limits, options, error, error.length);
        if (handle == 0) throw new IllegalArgumentException(Native.toString(error, UTF_8));
    }

    /** Charges the cost if it fits now. */
    public boolean allow(String key, long cost) {
        byte[] bytes = key.getBytes(UTF_8), allowed = new byte[1];
        check(rlimit_allow_checked(handle, bytes, bytes.length, cost, allowed));
        return allowed[0] != 0;
    }

    /** The same, with the figures. */
    public Decision hit(String key, long cost) {
        byte[] bytes = key.getBytes(UTF_8);
        // An rlimit_decision, as an array: a Structure would be filled in by reflection.
        long[] out = new long[8];
        check(rlimit_hit(handle, bytes, bytes.length, cost, out));
        var retryAfter = out[2] == -1 ? ChronoUnit.FOREVER.getDuration() : Duration.ofNanos(out[2]);
        return new Decision((out[0] & 0xff) != 0, out[1], retryAfter);
    }

    @Override
    public void close() {
        rlimit_free(handle);
        handle = 0;
    }

    private static void check(int status) {
        if (status != 0) throw new IllegalStateException(rlimit_strerror(status));
    }
}
