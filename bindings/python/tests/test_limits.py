"""The Limit classes, and the ways to give a limiter its limits."""

import itertools
import math
import pickle
from datetime import timedelta

import pytest

import rlimit
from rlimit import FixedWindow, LeakyBucket, Limit, Limiter, SlidingCounter, SlidingWindow, TokenBucket

LIMITS = {
    "100/minute": SlidingWindow(100, 60),
    "user: 5/15min": SlidingWindow(5, timedelta(minutes=15), label="user"),
    "3/100ms fixed_window": FixedWindow(3, 0.1),
    "9/day fixed_window offset=16h": FixedWindow(9, timedelta(days=1), offset=16 * 3600),
    "7/us sliding_counter": SlidingCounter(7, 1e-6),
    "0/s token_bucket": TokenBucket(0, 1),
    "100/10s token_bucket burst=300 refill=interval": TokenBucket(100, 10, burst=300, refill="interval"),
    "2/s leaky_bucket": LeakyBucket(2, 1),
    "a: 281474976710656/3660d leaky_bucket capacity=50": LeakyBucket(
        2**48, 3660 * 86400, capacity=50, label="a"
    ),
}


@pytest.mark.parametrize(("text", "limit"), LIMITS.items())
def test_every_form_of_a_limit_is_equal(text, limit):
    forms = [
        Limit.parse(text),
        Limit.parse(str(limit)),
        eval(repr(limit), vars(rlimit)),
        pickle.loads(pickle.dumps(limit)),
        Limiter(limit).limits[0],
        Limiter(text).peek().limit,
    ]
    for form in forms:
        assert (form, hash(form), type(form)) == (limit, hash(limit), type(limit))
    assert [other for other in LIMITS.values() if other == limit] == [limit]
    assert limit != text


def test_fields():
    bucket = Limit.parse("api: 100/10s token_bucket burst=300 refill=interval")
    assert (bucket.label, bucket.count, bucket.period, bucket.algorithm) == ("api", 100, 10, "token_bucket")
    assert (bucket.burst, bucket.refill) == (300, "interval")
    assert (TokenBucket(5, 1).burst, TokenBucket(5, 1).refill, TokenBucket(5, 1).label) == (5, "smooth", None)
    assert (FixedWindow(1, 60, offset=0.25).offset, FixedWindow(1, 60).offset) == (0.25, 0)
    assert (LeakyBucket(1, 1, capacity=4).capacity, LeakyBucket(1, 1).capacity) == (4, None)
    assert SlidingWindow(1, 1 / 3).period == 0.333333
    with pytest.raises(AttributeError):
        bucket.count = 1


def test_a_sequence_may_mix_text_and_limits():
    expected = (SlidingWindow(1, 1), SlidingWindow(2, 60), TokenBucket(3, 1))
    assert Limiter(["1/s; 2/minute", TokenBucket(3, 1)]).limits == expected
    assert Limiter(iter(expected)).limits == expected


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Limiter("3/second; 50 pre minute"), ValueError, "pre"),
        (lambda: Limiter("1/minutess"), ValueError, "minutess"),
        (lambda: Limiter("5/0s"), ValueError, "0s"),
        (lambda: Limiter([]), ValueError, "no limit"),
        (lambda: Limiter(itertools.repeat("1/s")), ValueError, "at most 16"),
        (lambda: Limiter(100), TypeError, "not int"),
        (lambda: Limiter(b"1/s"), TypeError, "not bytes"),
        (lambda: Limiter({"user": "1/s"}), TypeError, "not dict"),
        (lambda: Limiter(["1/s", None]), TypeError, "not NoneType"),
        (lambda: Limit.parse("1/s; 2/minute"), ValueError, "2 limits"),
        (lambda: SlidingWindow(-1, 1), ValueError, "count cannot be negative"),
        (lambda: SlidingWindow(2**64, 1), ValueError, "count is too large"),
        (lambda: SlidingWindow(0.5, 1), TypeError, "count is an integer, not float"),
        (lambda: SlidingWindow(1, 0), ValueError, "period"),
        (lambda: SlidingWindow(1, math.inf), ValueError, "period"),
        (lambda: SlidingWindow(1, "1s"), TypeError, "seconds or a timedelta, not str"),
        (lambda: SlidingWindow(1, 1, label="a b"), ValueError, "label"),
        (lambda: FixedWindow(1, 1, offset=-1), ValueError, "0 or more"),
        (lambda: TokenBucket(1, 1, burst=0), ValueError, "burst"),
        (lambda: TokenBucket(1, 1, refill="greedy"), ValueError, "greedy"),
        (lambda: LeakyBucket(1, 1, capacity=1.0), TypeError, "capacity is an integer"),
    ],
)
def test_bad_limits_name_the_cause(build, error, message):
    with pytest.raises(error, match=message):
        build()
