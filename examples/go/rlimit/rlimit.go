// Package rlimit calls librlimit through cgo.
package rlimit

/*
#cgo pkg-config: rlimit
#include <stdlib.h>
#include <rlimit.h>

// These take a Go string as it is, and return by value, so that a call copies and allocates nothing.
typedef struct { rlimit_status status; rlimit_decision decision; } answer;

static answer allow(const rlimit_limiter *limiter, _GoString_ key, uint64_t cost) {
	answer a = {0};
	a.status = rlimit_allow_checked(limiter, _GoStringPtr(key), _GoStringLen(key), cost, &a.decision.allowed);
	return a;
}

static answer hit(const rlimit_limiter *limiter, _GoString_ key, uint64_t cost) {
	answer a;
	a.status = rlimit_hit(limiter, _GoStringPtr(key), _GoStringLen(key), cost, &a.decision);
	return a;
}
*/
import "C"

import (
	"errors"
	"math"
	"time"
	"unsafe"
)

// Never is the RetryAfter of a cost that can never fit.
const Never = time.Duration(math.MaxInt64)

// Status is the error of a call that failed. A refusal is not an error.
type Status int32

func (s Status) Error() string { return C.GoString(C.rlimit_strerror(C.rlimit_status(s))) }

// Decision is the answer to a call.
type Decision struct {
	Allowed    bool
	Remaining  uint64
	RetryAfter time.Duration
}

// Limiter is safe to use from any goroutine, until Close.
type Limiter struct{ handle *C.rlimit_limiter }

// New makes a limiter that is shared by every process that gives the name, or private if the name is empty.
func New(limits, name string) (*Limiter, error) {
	text := C.CString(limits)
	defer C.free(unsafe.Pointer(text))
	options := C.rlimit_options{size: C.sizeof_rlimit_options}
	if name != "" {
		options.name = C.CString(name)
		defer C.free(unsafe.Pointer(options.name))
	}
	var reason [256]C.char
	handle := C.rlimit_new(text, &options, &reason[0], C.size_t(len(reason)))
	if handle == nil {
		return nil, errors.New(C.GoString(&reason[0]))
	}
	return &Limiter{handle}, nil
}

// Allow charges the cost if it fits now.
func (l *Limiter) Allow(key string, cost uint64) (bool, error) {
	a := C.allow(l.handle, key, C.uint64_t(cost))
	if a.status != C.LIBRLIMIT_OK {
		return false, Status(a.status)
	}
	return bool(a.decision.allowed), nil
}

// Hit is Allow with the figures.
func (l *Limiter) Hit(key string, cost uint64) (Decision, error) {
	a := C.hit(l.handle, key, C.uint64_t(cost))
	if a.status != C.LIBRLIMIT_OK {
		return Decision{}, Status(a.status)
	}
	decision := Decision{bool(a.decision.allowed), uint64(a.decision.remaining), Never}
	if a.decision.retry_after_ns != math.MaxUint64 {
		decision.RetryAfter = time.Duration(a.decision.retry_after_ns)
	}
	return decision, nil
}

// Close frees the limiter. No other call may be under way.
func (l *Limiter) Close() {
	C.rlimit_free(l.handle)
	l.handle = nil
}
