//! What each algorithm implements.

use std::sync::atomic::AtomicU64;

use super::{MAX_DEBT, Rule, with_strategy};

/// What one key has used of one limit. All zeros is a key that has used nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    /// The time of the last charge.
    pub time: u64,
    /// Two words that each algorithm uses in its own way.
    pub data: [u64; 2],
}

/// A cost to charge, and when.
#[derive(Clone, Copy)]
pub(crate) struct Debit {
    pub at: u64,
    pub cost: u64,
    pub backdate: Backdate,
    /// The wall clock's time less the store's, modulo 2^64. A window that opens follows the wall clock.
    pub wall_offset: u64,
}

impl Debit {
    pub(crate) fn new(at: u64, cost: u64) -> Self {
        Self { at, cost, backdate: Backdate::No, wall_offset: 0 }
    }
}

/// How far a bucket may date a charge back to the moment at which it emptied, to hold its pace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backdate {
    No,
    /// The charge is at a turn that was rounded up to a whole tick; the rounding must not add up.
    Rounding,
    /// The charge is a waiter's, and its turn came this many nanoseconds ago; 0 if it has not slept.
    Late(u64),
}

/// Room for the logs that do not fit in a [`State`], addressed in words.
pub(crate) trait Heap {
    fn size(&self) -> usize;
    fn get(&self, index: usize) -> u64;
    /// Changes a word that a stored state may refer to.
    fn set(&self, index: usize, value: u64);
    /// Writes a word that came from `allocate` in this same call, and so needs no undoing.
    fn init(&self, index: usize, value: u64);
    /// [`init`](Self::init) for a run of words, from another run of this heap or another.
    fn init_from(&self, index: usize, source: &[AtomicU64]);
    /// A run of words; empty if it is not within the heap.
    fn run(&self, index: usize, len: usize) -> &[AtomicU64];
    /// Says that a word, which need not be within the heap, is soon to be used.
    fn prefetch(&self, index: usize);
    /// Takes words, which the caller has made sure are free.
    fn allocate(&self, words: usize) -> usize;
    /// Where checksums start, so that a log from another heap does not pass for one of this. `None` if the heap
    /// cannot outlast a power cut, and so needs none.
    fn checksum_seed(&self) -> Option<u64>;
}

/// One algorithm. Costs are from 1 to `rule.max_cost` unless a function says otherwise.
pub(crate) trait Strategy {
    const IS_BUCKET: bool = false;
    /// Whether it reads a debit's `wall_offset`.
    const FOLLOWS_WALL_CLOCK: bool = true;

    /// Whether the cost fits at `t`. It never divides.
    fn fits(rule: &Rule, state: &State, heap: &impl Heap, t: u64, cost: u64) -> bool;

    /// The first time after `t` at which a cost that does not fit at `t` does. It fits from then on.
    fn earliest(rule: &Rule, state: &State, heap: &impl Heap, t: u64, cost: u64) -> u64;

    /// Charges any cost, whether it fits or not. A cost of 0 just moves the key's time.
    fn charge(rule: &Rule, state: &State, heap: &impl Heap, debit: Debit) -> State;

    /// Refunds part of the charge that [`charged_at`](Self::charged_at) named. `booked` says that the state's
    /// time is still to come.
    fn refund(rule: &Rule, state: &State, heap: &impl Heap, at: u64, amount: u64, booked: bool) -> State;

    /// The units that count against the key at `t`, rounded up.
    fn used(rule: &Rule, state: &State, heap: &impl Heap, t: u64) -> u64;

    /// The time from which nothing counts against the key.
    fn idle_at(rule: &Rule, state: &State, heap: &impl Heap) -> u64;

    /// The number by which a refund can find the charge that was just made.
    #[inline(always)]
    fn charged_at(_rule: &Rule, state: &State) -> u64 {
        state.time
    }

    /// Whether the state is one that these functions can work on. Only a damaged file holds any other.
    #[inline(always)]
    fn is_sound(_rule: &Rule, state: &State, _heap: &impl Heap) -> bool {
        state.data[0] < 2 * MAX_DEBT
    }

    /// A bucket's state with a level of at most this many units at its last charge.
    fn capped(_rule: &Rule, state: &State, _units: u64) -> State {
        *state
    }

    /// The state without what has stopped counting by `t`, so that later calls need not search through that.
    /// It may be stored only along with a charge at `t`, which keeps the key's time from coming before it.
    #[inline(always)]
    fn pruned(_rule: &Rule, state: State, _heap: &impl Heap, _t: u64) -> State {
        state
    }

    /// Whether `fits` takes a few instructions and no loop.
    #[inline(always)]
    fn is_simple(_rule: &Rule, _state: &State) -> bool {
        true
    }

    /// `charge`, if that allocates nothing. It writes nothing otherwise.
    #[inline(always)]
    fn charge_simply(rule: &Rule, state: &State, heap: &impl Heap, debit: Debit) -> Option<State> {
        Some(Self::charge(rule, state, heap, debit))
    }

    /// The words of heap that `charge` would allocate.
    #[inline(always)]
    fn words_to_charge(_rule: &Rule, _state: &State, _heap: &impl Heap, _t: u64, _cost: u64) -> usize {
        0
    }

    /// The most words of heap that any number of refunds would allocate.
    fn words_to_refund(_rule: &Rule, _state: &State, _heap: &impl Heap) -> usize {
        0
    }

    /// The journal room that a refund needs, as a multiple of what one charge needs.
    fn writes_to_refund(_rule: &Rule, _state: &State, _heap: &impl Heap) -> usize {
        1
    }
}

/// The strategy of whichever kind the rule has.
pub(crate) struct AnyStrategy;

macro_rules! by_kind {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(rule: &Rule, $($argument: $type),*) -> $result {
            with_strategy!(rule.kind, S => S::$name(rule, $($argument),*))
        }
    )*};
}

impl Strategy for AnyStrategy {
    by_kind! {
        fits(state: &State, heap: &impl Heap, t: u64, cost: u64) -> bool;
        earliest(state: &State, heap: &impl Heap, t: u64, cost: u64) -> u64;
        charge(state: &State, heap: &impl Heap, debit: Debit) -> State;
        refund(state: &State, heap: &impl Heap, at: u64, amount: u64, booked: bool) -> State;
        used(state: &State, heap: &impl Heap, t: u64) -> u64;
        idle_at(state: &State, heap: &impl Heap) -> u64;
        charged_at(state: &State) -> u64;
        is_sound(state: &State, heap: &impl Heap) -> bool;
        capped(state: &State, units: u64) -> State;
        pruned(state: State, heap: &impl Heap, t: u64) -> State;
        is_simple(state: &State) -> bool;
        charge_simply(state: &State, heap: &impl Heap, debit: Debit) -> Option<State>;
        words_to_charge(state: &State, heap: &impl Heap, t: u64, cost: u64) -> usize;
        words_to_refund(state: &State, heap: &impl Heap) -> usize;
        writes_to_refund(state: &State, heap: &impl Heap) -> usize;
    }
}
