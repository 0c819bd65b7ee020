// librlimit for C++17: a header-only wrapper of rlimit.h, which documents each verb in full.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A refusal is a value. Only errors throw, always as librlimit::Error.

#ifndef LIBRLIMIT_HPP
#define LIBRLIMIT_HPP

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "rlimit.h"

namespace librlimit {

// A call that failed. `what` names the cause, and `status` is one of LIBRLIMIT_ERROR_*.
class Error : public std::runtime_error {
public:
    Error(rlimit_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
    rlimit_status status() const noexcept { return status_; }

private:
    rlimit_status status_;
};

namespace detail {

template <auto Free> struct Deleter {
    template <class T> void operator()(T *object) const noexcept { Free(object); }
};

// Makes a call that ends with the arguments `error` and `error_size`.
template <class Function, class... Arguments> void explained(Function function, Arguments... arguments) {
    char error[512];
    if (rlimit_status status = function(arguments..., error, sizeof error)) throw Error(status, error);
}

[[noreturn, gnu::cold]] inline void fail(rlimit_status status, const rlimit_limiter *limiter) {
    char error[512];
    bool is_ours = rlimit_last_error(limiter, error, sizeof error) == status;
    throw Error(status, is_ours ? error : rlimit_strerror(status));
}

inline void check(rlimit_status status, const rlimit_limiter *limiter = nullptr) {
    if (status != LIBRLIMIT_OK) fail(status, limiter);
}

// C would read such text only up to the NUL, and take it for something else.
inline const char *c_text(const std::string &text, rlimit_status status) {
    if (text.find('\0') != std::string::npos) throw Error(status, "the text holds a NUL");
    return text.c_str();
}

inline const char *c_option(const std::optional<std::string> &text) {
    return text ? c_text(*text, LIBRLIMIT_ERROR_OPTION) : nullptr;
}

inline std::chrono::nanoseconds to_chrono(uint64_t ns) noexcept {
    return ns > INT64_MAX ? std::chrono::nanoseconds::max() : std::chrono::nanoseconds(static_cast<int64_t>(ns));
}

} // namespace detail

// Any std::chrono duration, to the nearest nanosecond. One that is negative or NaN throws.
class Duration {
public:
    template <class Rep, class Period> constexpr Duration(std::chrono::duration<Rep, Period> duration) {
        using Scale = std::ratio_divide<Period, std::nano>;
        if (!(duration.count() >= 0)) throw Error(LIBRLIMIT_ERROR_RANGE, "a duration cannot be negative or NaN");
        if constexpr (std::is_integral_v<Rep> && Scale::den == 1) {
            auto count = static_cast<uint64_t>(duration.count());
            if (count < INT64_MAX / Scale::num) ns_ = count * Scale::num;
        } else {
            long double ns = std::chrono::duration<long double, std::nano>(duration).count();
            if (ns < INT64_MAX) ns_ = static_cast<uint64_t>(ns + 0.5L);
        }
    }
    constexpr uint64_t ns() const noexcept { return ns_; }

private:
    uint64_t ns_ = LIBRLIMIT_FOREVER;
};

// As a timeout: no timeout. As `retry_after`: the cost can never fit.
inline constexpr std::chrono::nanoseconds forever = std::chrono::nanoseconds::max(), never = forever;

// A count per period, under one algorithm. Every value is valid.
class Limit {
public:
    static Limit sliding_window(uint64_t count, Duration period) { return {LIBRLIMIT_SLIDING_WINDOW, count, period}; }
    static Limit fixed_window(uint64_t count, Duration period) { return {LIBRLIMIT_FIXED_WINDOW, count, period}; }
    static Limit sliding_counter(uint64_t count, Duration period) { return {LIBRLIMIT_SLIDING_COUNTER, count, period}; }
    static Limit token_bucket(uint64_t count, Duration period) { return {LIBRLIMIT_TOKEN_BUCKET, count, period}; }
    static Limit leaky_bucket(uint64_t count, Duration period) { return {LIBRLIMIT_LEAKY_BUCKET, count, period}; }

    [[nodiscard]] Limit with_offset(Duration offset) const { return with(&rlimit_limit::offset_ns, offset.ns()); }
    [[nodiscard]] Limit with_burst(uint64_t burst) const { return with(&rlimit_limit::burst, given(burst, "burst")); }
    [[nodiscard]] Limit with_interval_refill() const { return with(&rlimit_limit::refill_interval, 1); }
    [[nodiscard]] Limit with_capacity(uint64_t capacity) const {
        return with(&rlimit_limit::capacity, given(capacity, "capacity"));
    }
    [[nodiscard]] Limit with_label(const std::string &label) const {
        Limit copy = *this;
        size_t length = given(label.copy(copy.raw_.label, sizeof raw_.label - 1), "label's length");
        detail::c_text(label, LIBRLIMIT_ERROR_LIMIT);
        copy.raw_.label[length] = '\0';
        detail::explained(rlimit_limit_format, &copy.raw_);
        return copy;
    }

    uint64_t count() const noexcept { return raw_.count; }
    std::chrono::nanoseconds period() const noexcept { return detail::to_chrono(raw_.period_ns); }
    std::string label() const { return raw_.label; }
    // Text that parses back to an equal limit.
    std::string text() const { return raw_.text; }
    // The algorithm and its options.
    const rlimit_limit &raw() const noexcept { return raw_; }

    friend bool operator==(const Limit &a, const Limit &b) { return std::string_view(a.raw_.text) == b.raw_.text; }
    friend bool operator!=(const Limit &a, const Limit &b) { return !(a == b); }

private:
    friend class Limiter;
    Limit() = default;
    Limit(int32_t algorithm, uint64_t count, Duration period) {
        raw_.algorithm = algorithm;
        raw_.count = count;
        raw_.period_ns = period.ns();
        detail::explained(rlimit_limit_format, &raw_);
    }
    template <class T> Limit with(T rlimit_limit::*field, T value) const {
        Limit copy = *this;
        copy.raw_.*field = value;
        detail::explained(rlimit_limit_format, &copy.raw_);
        return copy;
    }
    // C would take 0 for the default.
    static uint64_t given(uint64_t value, const std::string &what) {
        if (value == 0) throw Error(LIBRLIMIT_ERROR_LIMIT, "the " + what + " must be at least 1");
        return value;
    }

    rlimit_limit raw_{};
};

// What a limiter takes as its limits: text, a Limit, or several.
class Limits {
public:
    Limits(const char *text) : text_(text ? text : "") {}
    Limits(std::string_view text) : text_(text) {}
    Limits(std::string text) : text_(std::move(text)) {}
    Limits(const Limit &limit) : text_(limit.text()) {}
    Limits(std::initializer_list<Limit> limits) : Limits(std::vector<Limit>(limits)) {}
    Limits(const std::vector<Limit> &limits) {
        for (const Limit &limit : limits) text_ += (text_.empty() ? "" : "; ") + limit.text();
    }
    const char *c_str() const { return detail::c_text(text_, LIBRLIMIT_ERROR_LIMIT); }

private:
    std::string text_;
};

// The key for the limits that have a label. Like std::string_view, it owns nothing.
struct Key : rlimit_key {
    Key(const char *of_label, std::string_view bytes) noexcept : rlimit_key{of_label, bytes.data(), bytes.size()} {}
};

// The cost for the limits that have a label.
struct Cost : rlimit_cost {
    Cost(const char *of_label, uint64_t units) noexcept : rlimit_cost{of_label, units} {}
};

namespace detail {

// An argument that is one value for every limit, or a value for each label.
template <class Item, class Raw> class ByLabel {
public:
    ByLabel(std::initializer_list<Item> items) noexcept : ByLabel(items.begin(), items.size()) {}
    ByLabel(const std::vector<Item> &items) noexcept : ByLabel(items.data(), items.size()) {}
    const Raw *data() const noexcept { return several_ ? several_ : &one_; }
    size_t size() const noexcept { return size_; }
    // The value for every limit, or null. The compiler knows which, and calls the plain C function if it can.
    const Raw *one() const noexcept { return size_ == 1 && !data()->label ? data() : nullptr; }

protected:
    explicit ByLabel(Raw one) noexcept : one_(one) {}

private:
    static_assert(sizeof(Item) == sizeof(Raw));
    ByLabel(const Item *items, size_t size) noexcept : several_(items), size_(size) {}
    Raw one_{};
    const Raw *several_ = nullptr;
    size_t size_ = 1;
};

} // namespace detail

// An argument that is one key, or `{{"user", user}, {"ip", address}}`. It borrows them, so do not keep it.
struct Keys : detail::ByLabel<Key, rlimit_key> {
    using ByLabel::ByLabel;
    Keys(std::string_view key) noexcept : ByLabel(rlimit_key{nullptr, key.data(), key.size()}) {}
    Keys(const std::string &key) noexcept : Keys(std::string_view(key)) {}
    Keys(const char *key) noexcept : ByLabel(rlimit_key{nullptr, key, key ? std::string_view(key).size() : 1}) {}
    // So that `wait(0)` cannot pass for a key.
    Keys(int) = delete;
};

// An argument that is one cost, or `{{"tokens", 4000}}`. It borrows them, so do not keep it.
struct Costs : detail::ByLabel<Cost, rlimit_cost> {
    using ByLabel::ByLabel;
    Costs(uint64_t cost) noexcept : ByLabel(rlimit_cost{nullptr, cost}) {}
    // Cutting 0.5 down to 0 would make the call free.
    template <class T, std::enable_if_t<std::is_floating_point_v<T>, int> = 0> Costs(T) = delete;
};

// The answer to a call; true when allowed.
class [[nodiscard]] Decision {
public:
    explicit operator bool() const noexcept { return raw_.allowed; }
    bool allowed() const noexcept { return raw_.allowed; }
    // Whether `on_error` gave the answer in the store's place.
    bool degraded() const noexcept { return raw_.degraded; }
    // The limit that binds, for `Limiter::limit`.
    size_t limit_index() const noexcept { return raw_.limit_index; }
    uint64_t remaining() const noexcept { return raw_.remaining; }
    // Zero when allowed, and `never` if the cost can never fit.
    std::chrono::nanoseconds retry_after() const noexcept { return detail::to_chrono(raw_.retry_after_ns); }
    std::chrono::nanoseconds reset_after() const noexcept { return detail::to_chrono(raw_.reset_after_ns); }
    // From `reserve`, the time until the booked turn.
    std::chrono::nanoseconds delay() const noexcept { return detail::to_chrono(raw_.delay_ns); }

private:
    friend class Limiter;
    friend class Task;
    Decision() {}
    rlimit_decision raw_;
};

// What a call was charged, for `Limiter::settle`. It cannot be copied, since each copy could give the cost back.
class Ticket {
public:
    Ticket() = default;
    Ticket(Ticket &&other) noexcept : raw_(std::exchange(other.raw_, {})) {}
    Ticket &operator=(Ticket &&other) noexcept {
        raw_ = std::exchange(other.raw_, {});
        return *this;
    }

private:
    friend class Limiter;
    friend class Task;
    static rlimit_ticket *raw(Ticket *ticket) noexcept { return ticket ? &ticket->raw_ : nullptr; }
    rlimit_ticket raw_{};
};

// A call in progress, for an event loop or for cancelling. Destroying it cancels it.
class [[nodiscard]] Task {
public:
    // Readable when the task wants a step.
    int fd() const noexcept { return rlimit_task_fd(raw_.get()); }
    // Never blocks. It gives the decision once the task is over.
    [[nodiscard]] std::optional<Decision> step(Ticket *ticket = nullptr) const {
        Decision decision;
        rlimit_status status = rlimit_task_step(raw_.get(), &decision.raw_, Ticket::raw(ticket));
        if (status == LIBRLIMIT_WOULD_BLOCK) return std::nullopt;
        detail::check(status);
        return decision;
    }
    // Blocks until the task is over. If it is cancelled, this throws LIBRLIMIT_ERROR_CANCELLED.
    Decision finish(Ticket *ticket = nullptr) const {
        Decision decision;
        detail::check(rlimit_task_finish(raw_.get(), &decision.raw_, Ticket::raw(ticket)));
        return decision;
    }
    void cancel() const { detail::check(rlimit_task_cancel(raw_.get())); }

private:
    friend class Limiter;
    explicit Task(rlimit_task *raw) noexcept : raw_(raw) {}
    std::unique_ptr<rlimit_task, detail::Deleter<rlimit_task_free>> raw_;
};

// A clock that moves only when it is told to, or when a wait would sleep. Times count from the Unix epoch.
class ManualClock {
public:
    explicit ManualClock(Duration start = std::chrono::seconds(0)) : raw_(rlimit_clock_new(0)) { set(start); }
    std::chrono::nanoseconds now() const noexcept { return detail::to_chrono(rlimit_clock_now(raw_.get())); }
    void set(Duration now) { detail::check(rlimit_clock_set(raw_.get(), now.ns())); }
    void advance(Duration duration) { detail::check(rlimit_clock_advance(raw_.get(), duration.ns())); }

private:
    friend class Limiter;
    std::unique_ptr<rlimit_clock, detail::Deleter<rlimit_clock_free>> raw_;
};

// What a call gives when the store fails.
enum class OnError : int32_t {
    raise = LIBRLIMIT_ON_ERROR_RAISE,
    allow = LIBRLIMIT_ON_ERROR_ALLOW,
    deny = LIBRLIMIT_ON_ERROR_DENY,
    local = LIBRLIMIT_ON_ERROR_LOCAL,
};

// As rlimit_options. The limiter copies what it needs, the clock included.
struct Options {
    std::optional<std::string> name{};
    std::optional<std::string> store{};
    const ManualClock *clock = nullptr;
    uint64_t max_bytes = 0;
    OnError on_error = OnError::raise;
};

using Stats = rlimit_statistics;

// One or more limits and their store. Safe to use from any thread, so its verbs are const.
class Limiter {
public:
    explicit Limiter(const Limits &limits, const Options &options = {}) {
        rlimit_options raw{};
        raw.size = sizeof raw;
        raw.name = detail::c_option(options.name);
        raw.store = detail::c_option(options.store);
        raw.clock = options.clock ? options.clock->raw_.get() : nullptr;
        raw.max_bytes = options.max_bytes;
        raw.on_error = static_cast<int32_t>(options.on_error);
        rlimit_limiter *limiter;
        detail::explained(rlimit_open, limits.c_str(), &raw, &limiter);
        raw_.reset(limiter);
    }

    // Charges the cost if it fits now. This is the fastest verb.
    [[nodiscard]] bool allow(const Keys &key = "", const Costs &cost = 1) const {
        bool allowed;
        check(key.one() && cost.one()
                  ? rlimit_allow_checked(get(), key.one()->key, key.one()->key_len, cost.one()->cost, &allowed)
                  : rlimit_allow_ex(get(), key.data(), key.size(), cost.data(), cost.size(), &allowed));
        return allowed;
    }

    // The same, with the figures, and a ticket for `settle` if one is given.
    Decision hit(const Keys &key = "", const Costs &cost = 1, Ticket *ticket = nullptr) const {
        Decision out;
        check(key.one() && cost.one() && !ticket
                  ? rlimit_hit(get(), key.one()->key, key.one()->key_len, cost.one()->cost, &out.raw_)
                  : rlimit_hit_ex(get(), key.data(), key.size(), cost.data(), cost.size(), &out.raw_, Ticket::raw(ticket)));
        return out;
    }

    // What `hit` would answer, without charging.
    Decision peek(const Keys &key = "", const Costs &cost = 1) const {
        Decision out;
        check(key.one() && cost.one()
                  ? rlimit_peek(get(), key.one()->key, key.one()->key_len, cost.one()->cost, &out.raw_)
                  : rlimit_peek_ex(get(), key.data(), key.size(), cost.data(), cost.size(), &out.raw_));
        return out;
    }

    // Books the earliest turn that fits, and gives the time until then as `delay`.
    Decision reserve(std::string_view key = {}, const Costs &cost = 1, Duration timeout = forever,
                     Ticket *ticket = nullptr) const {
        Decision out;
        check(cost.one() && !ticket
                  ? rlimit_reserve(get(), key.data(), key.size(), cost.one()->cost, timeout.ns(), &out.raw_)
                  : rlimit_reserve_ex(get(), key.data(), key.size(), cost.data(), cost.size(), timeout.ns(), &out.raw_,
                                      Ticket::raw(ticket)));
        return out;
    }

    // Blocks until the call is admitted. If that cannot be within the timeout, it gives the refusal.
    Decision wait(const Keys &key = "", const Costs &cost = 1, Duration timeout = forever, Ticket *ticket = nullptr) const {
        Decision out;
        check(key.one() && cost.one() && !ticket
                  ? rlimit_wait(get(), key.one()->key, key.one()->key_len, cost.one()->cost, timeout.ns(), &out.raw_)
                  : rlimit_wait_ex(get(), key.data(), key.size(), cost.data(), cost.size(), timeout.ns(), &out.raw_,
                                   Ticket::raw(ticket)));
        return out;
    }

    // `allow` for each string in a container, but faster. `allowed` has room for an answer to each.
    template <class Strings> void allow_many(const Strings &keys, bool *allowed, const Costs &cost = 1) const {
        constexpr size_t on_stack = 128;
        const size_t count = std::size(keys);
        const char *few_starts[on_stack];
        size_t few_lens[on_stack];
        std::vector<const char *> many_starts(count > on_stack ? count : 0);
        std::vector<size_t> many_lens(many_starts.size());
        const char **starts = count > on_stack ? many_starts.data() : few_starts;
        size_t *lens = count > on_stack ? many_lens.data() : few_lens, index = 0;
        static_assert(std::is_lvalue_reference_v<decltype(*std::begin(keys))>, "the container must hold its keys");
        for (std::string_view key : keys) {
            starts[index] = key.data();
            lens[index++] = key.size();
        }
        check(rlimit_allow_many_ex(get(), count ? starts : nullptr, count ? lens : nullptr, count, cost.data(),
                                   cost.size(), allowed));
    }

    // The same, giving the answers as a vector.
    template <class Strings = std::initializer_list<std::string_view>>
    [[nodiscard]] std::vector<bool> allow_many(const Strings &keys) const {
        auto allowed = std::make_unique<bool[]>(std::size(keys));
        allow_many(keys, allowed.get());
        return std::vector<bool>(allowed.get(), allowed.get() + std::size(keys));
    }

    // Sets the cost of an admitted call once it is known. A cost of 0 gives it all back.
    void settle(Ticket &ticket, const Costs &cost) const {
        check(rlimit_settle_ex(get(), &ticket.raw_, cost.data(), cost.size()));
    }
    void pause(const Keys &key, Duration duration) const {
        check(key.one() ? rlimit_pause(get(), key.one()->key, key.one()->key_len, duration.ns())
                        : rlimit_pause_ex(get(), key.data(), key.size(), duration.ns()));
    }
    void reset(const Keys &key = "") const {
        check(key.one() ? rlimit_reset(get(), key.one()->key, key.one()->key_len)
                        : rlimit_reset_ex(get(), key.data(), key.size()));
    }
    void clear() const { check(rlimit_clear(get())); }
    void set_limits(const Limits &limits) const { detail::explained(rlimit_set_limits, get(), limits.c_str()); }
    // Lets go of the store now. Waiters and later calls throw.
    void close() const { check(rlimit_close(get())); }
    [[nodiscard]] Stats stats() const {
        Stats out;
        check(rlimit_stats(get(), &out));
        return out;
    }

    // The verbs as tasks, which never block.
    Task start_wait(const Keys &key = "", const Costs &cost = 1, Duration timeout = forever) const {
        return start(rlimit_wait_start, key.data(), key.size(), cost.data(), cost.size(), timeout.ns());
    }
    Task start_hit(const Keys &key = "", const Costs &cost = 1) const {
        return start(rlimit_hit_start, key.data(), key.size(), cost.data(), cost.size());
    }
    Task start_peek(const Keys &key = "", const Costs &cost = 1) const {
        return start(rlimit_peek_start, key.data(), key.size(), cost.data(), cost.size());
    }
    Task start_reserve(std::string_view key = {}, const Costs &cost = 1, Duration timeout = forever) const {
        return start(rlimit_reserve_start, key.data(), key.size(), cost.data(), cost.size(), timeout.ns());
    }
    Task start_settle(Ticket &&ticket, const Costs &cost) const {
        Task task = start(rlimit_settle_start, &ticket.raw_, cost.data(), cost.size());
        ticket = {};
        return task;
    }
    Task start_pause(const Keys &key, Duration duration) const {
        return start(rlimit_pause_start, key.data(), key.size(), duration.ns());
    }
    Task start_reset(const Keys &key = "") const { return start(rlimit_reset_start, key.data(), key.size()); }

    size_t limit_count() const noexcept { return rlimit_limit_count(get()); }
    // One of the limits now in use, such as that of a decision's `limit_index`.
    [[nodiscard]] Limit limit(size_t index = 0) const {
        Limit out;
        check(rlimit_limit_at(get(), index, &out.raw_));
        return out;
    }

    // The C handle, which stays this object's.
    const rlimit_limiter *get() const noexcept { return raw_.get(); }

private:
    void check(rlimit_status status) const { detail::check(status, get()); }
    template <class Function, class... Arguments> Task start(Function function, Arguments... arguments) const {
        rlimit_task *task;
        check(function(get(), arguments..., &task));
        return Task(task);
    }

    std::unique_ptr<rlimit_limiter, detail::Deleter<rlimit_free>> raw_;
};

// Deletes the state of a named limiter, if there is any.
inline void remove(const std::string &name, const std::optional<std::string> &store = std::nullopt) {
    detail::explained(rlimit_remove, detail::c_text(name, LIBRLIMIT_ERROR_OPTION), detail::c_option(store));
}

// The version of the library that is loaded.
inline std::string_view version() noexcept { return rlimit_version(); }

} // namespace librlimit

#endif
