//! The queues of waiters, threads and tasks alike. Only a queue's head asks the store for its turn.
//!
//! The queue keeps the head's latest estimate. Each waiter is checked against it once, in arrival order, so that
//! one that cannot be served in time gives up at once. It then peeks at the store once, to fill in its refusal.
//!
//! An event loop may stop while one of its tasks is the head. So each executor has a waiter that acts as a watchdog,
//! and takes a stalled executor's waiters out of the queue. A loop that was only slow looks the same as one that
//! has stopped, so those waiters get their positions back when they next run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::AtomicU64;
use std::task::Waker;

use super::sync::{AtomicUsize, Mutex, MutexGuard, Ordering::SeqCst};

/// The total cost of the waiters in one queue that have passed the admission check.
pub(crate) trait QueuedCost: Default {
    type Request;
    type Estimate;
    type Refusal;

    /// The admission check: refuses a request that, by the estimate, has no room or cannot be served in time.
    fn check(
        &self,
        estimate: &Self::Estimate,
        request: &Self::Request,
        is_head: bool,
    ) -> Result<(), Self::Refusal>;
    fn add(&mut self, request: &Self::Request);
    fn remove(&mut self, request: &Self::Request);

    /// The time after which the waiter gives up, if there is one.
    fn deadline(request: &Self::Request) -> Option<u64>;
    fn executor(request: &Self::Request) -> Executor;
    /// When the head will be admitted.
    fn turn(estimate: &Self::Estimate) -> u64;
}

/// What runs a waiter. The waiters of one executor are taken to stop together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Executor {
    /// All the waiters that block a thread. They never stall. The first is the watchdog.
    Threads,
    /// Its first waiter is the watchdog.
    EventLoop { id: usize },
    /// A runtime that is known only by the thread on which the waiter joined. One thread may have run a runtime
    /// that has stopped and then another, so the last waiter is a watchdog as well as the first.
    Unknown { thread: usize },
}

/// Where a waiter stands.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    queue: u64,
    /// In the order of arrival.
    number: u64,
    rejoins: u32,
}

pub(crate) enum Status<C: QueuedCost> {
    /// `notified` says that a key has changed since the waiter last asked for its status.
    Head {
        notified: bool,
    },
    /// A watchdog gets the queue's progress counter, which goes up whenever the head runs or is replaced.
    Behind {
        progress: Option<u64>,
    },
    /// The waiter was passed over, or has outlived a fork, and must join again.
    Absent,
    Refused(C::Refusal),
}

struct Entry<C: QueuedCost> {
    request: C::Request,
    waker: Option<Waker>,
    notified: bool,
    rejoins: u32,
}

struct Queue<C: QueuedCost> {
    /// The store's ids of the keys whose changes notify the head.
    keys: Vec<u128>,
    waiters: BTreeMap<u64, Entry<C>>,
    /// The deadline and the number of each waiter that has one, until the head's turn is found to be later.
    deadlines: BTreeSet<(u64, u64)>,
    by_executor: BTreeSet<(Executor, u64)>,
    progress: u64,
    cost: C,
    /// The waiters with lower numbers have passed the admission check, and count in `cost`.
    checked_below: u64,
    estimate: Option<C::Estimate>,
}

struct QueueMap<C: QueuedCost> {
    queues: HashMap<u64, Queue<C>>,
    /// The queues that wait on each key.
    by_key: HashMap<u128, HashSet<u64>>,
    /// By the waiter's number.
    refused: HashMap<u64, C::Refusal>,
    /// Woken once the lock is free, since a waker may take locks of its own.
    to_wake: Vec<Waker>,
}

pub(crate) struct Queues<C: QueuedCost> {
    /// The number of queues, so that calls can skip the lock when nobody waits.
    count: AtomicUsize,
    map: Mutex<QueueMap<C>>,
    hasher: RandomState,
}

impl<C: QueuedCost> Default for Queues<C> {
    fn default() -> Self {
        let (queues, by_key, refused, to_wake) = Default::default();
        let map = Mutex::new(QueueMap { queues, by_key, refused, to_wake });
        Self { count: AtomicUsize::new(0), map, hasher: RandomState::new() }
    }
}

impl<C: QueuedCost> Queues<C> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    /// A queue's id. It does not use the store's hash, which changes when a shared file is replaced.
    pub(crate) fn id_of(&self, name: impl Hash) -> u64 {
        self.hasher.hash_one(name)
    }

    pub(crate) fn has_queue(&self, id: u64) -> bool {
        self.lock().queues.contains_key(&id)
    }

    /// Adds a waiter to a queue, at the end or where it was before. A change to any of `keys` notifies the head.
    pub(crate) fn join(
        &self,
        id: u64,
        keys: &[u128],
        request: C::Request,
        before: Option<Position>,
    ) -> Position {
        self.update(|map| {
            // A forked child has new queues but goes on counting, so an inherited position matches no new waiter.
            static ARRIVALS: AtomicU64 = AtomicU64::new(0);
            let (number, rejoins) =
                before.map_or_else(|| (ARRIVALS.fetch_add(1, SeqCst), 0), |it| (it.number, it.rejoins + 1));
            let queue = map.queues.entry(id).or_insert_with(Queue::new);
            if queue.head().is_some_and(|head| number < head) {
                map.to_wake.extend(queue.notify());
            }
            if number < queue.checked_below {
                queue.cost.add(&request);
            }
            queue.deadlines.extend(C::deadline(&request).map(|deadline| (deadline, number)));
            queue.by_executor.insert((C::executor(&request), number));
            queue.waiters.insert(number, Entry { request, waker: None, notified: false, rejoins });
            map.subscribe(id, keys);
            map.check_new_waiters(id);
            Position { queue: id, number, rejoins }
        })
    }

    /// A waiter's status, and the head's turn if that is known. `waker` is woken when the status changes.
    pub(crate) fn status(&self, position: Position, waker: &Waker) -> (Status<C>, Option<u64>) {
        let (number, mut waker) = (position.number, Some(waker.clone()));
        let mut map = self.lock();
        if let Some(refusal) = map.refused.remove(&number) {
            return (Status::Refused(refusal), None);
        }
        let Some(queue) = map.queues.get_mut(&position.queue) else { return (Status::Absent, None) };
        let is_head = queue.head() == Some(number);
        let Some(waiter) = queue.waiters.get_mut(&number) else { return (Status::Absent, None) };
        std::mem::swap(&mut waiter.waker, &mut waker);
        let executor = C::executor(&waiter.request);
        let status = if is_head {
            queue.progress += 1;
            Status::Head { notified: std::mem::take(&mut waiter.notified) }
        } else {
            Status::Behind {
                progress: queue.watchdogs(executor).contains(&Some(number)).then_some(queue.progress),
            }
        };
        (status, queue.estimate.as_ref().map(C::turn))
    }

    /// Whether the queue has an estimate, of which this holds.
    pub(crate) fn has_estimate(&self, position: Position, holds: impl Fn(&C::Estimate) -> bool) -> bool {
        self.lock().queues.get(&position.queue).and_then(|queue| queue.estimate.as_ref()).is_some_and(holds)
    }

    /// Records what the head has learnt from a refusal, and wakes the waiters whose deadlines come before its turn.
    ///
    /// `keys` are given again because the store's ids for them may have changed.
    pub(crate) fn report(
        &self,
        Position { queue: id, number, .. }: Position,
        keys: &[u128],
        estimate: C::Estimate,
    ) {
        self.update(|map| {
            // While it asked the store, it may have been notified or passed over.
            if let Some(queue) = map.queues.get_mut(&id)
                && queue.waiters.first_key_value().is_some_and(|(&head, it)| head == number && !it.notified)
            {
                let turn = C::turn(queue.estimate.insert(estimate));
                while queue.deadlines.first().is_some_and(|&(deadline, _)| deadline < turn)
                    && let Some((_, late)) = queue.deadlines.pop_first()
                {
                    map.to_wake.extend(queue.take_waker(late));
                }
            }
            map.subscribe(id, keys);
            map.check_new_waiters(id);
        });
    }

    /// Takes a waiter out. A head that was admitted leaves its estimate for the next.
    pub(crate) fn leave(&self, Position { queue: id, number, .. }: Position, estimate: Option<C::Estimate>) {
        self.update(|map| {
            map.refused.remove(&number);
            let waiter = map.remove(id, number, estimate);
            map.check_new_waiters(id);
            waiter
        });
    }

    /// Takes out all the waiters of the head's executor, unless the progress counter has moved on from `progress`.
    ///
    /// `stalls` is how long the head has not run, in units of the time that it is allowed at first. The allowance
    /// doubles each time that it rejoins, or a loop that is slow at every step would never be served.
    pub(crate) fn pass_over_head(&self, position: Position, progress: u64, stalls: u64) {
        self.update(|map| {
            let queue = map.queues.get(&position.queue).filter(|queue| queue.progress == progress)?;
            let head = queue.waiters.values().next().filter(|head| stalls.unbounded_shr(head.rejoins) > 0)?;
            let executor = Some(C::executor(&head.request)).filter(|&it| it != Executor::Threads)?;
            map.pass_over(position.queue, executor, |_| true)
        });
    }

    /// Takes out the blocked threads whose requests match. They rejoin when they next run.
    pub(crate) fn pass_over_threads(&self, id: u64, matches: impl Fn(&C::Request) -> bool) {
        self.update(|map| map.pass_over(id, Executor::Threads, matches));
    }

    /// Makes the head of every queue on these keys ask the store again.
    #[inline]
    pub(crate) fn notify(&self, keys: impl Iterator<Item = u128>) {
        if self.is_empty() {
            return;
        }
        self.update(|QueueMap { queues, by_key, to_wake, .. }| {
            for id in keys.filter_map(|key| by_key.get(&key)).flatten() {
                to_wake.extend(queues.get_mut(id).and_then(Queue::notify));
            }
        });
    }

    pub(crate) fn notify_all(&self) {
        self.update(|map| map.to_wake.extend(map.queues.values_mut().filter_map(Queue::notify)));
    }

    /// Wakes every waiter, not only the heads, since a head that is not being run would never make way.
    pub(crate) fn wake_all(&self) {
        self.update(|map| {
            let waiters = map.queues.values_mut().flat_map(|queue| queue.waiters.values_mut());
            map.to_wake.extend(waiters.filter_map(|waiter| waiter.waker.take()));
        });
    }

    fn lock(&self) -> MutexGuard<'_, QueueMap<C>> {
        self.map.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn update<T>(&self, change: impl FnOnce(&mut QueueMap<C>) -> T) -> T {
        let mut map = self.lock();
        let result = change(&mut map);
        self.count.store(map.queues.len(), SeqCst);
        let to_wake = std::mem::take(&mut map.to_wake);
        drop(map);
        to_wake.into_iter().for_each(Waker::wake);
        result
    }
}

impl<C: QueuedCost> Queue<C> {
    fn new() -> Self {
        let (keys, waiters, deadlines, by_executor, progress, cost, checked_below, estimate) =
            Default::default();
        Self { keys, waiters, deadlines, by_executor, progress, cost, checked_below, estimate }
    }

    fn head(&self) -> Option<u64> {
        self.waiters.keys().next().copied()
    }

    fn run_by(&self, executor: Executor) -> impl DoubleEndedIterator<Item = u64> {
        self.by_executor.range((executor, 0)..=(executor, u64::MAX)).map(|waiter| waiter.1)
    }

    fn watchdogs(&self, executor: Executor) -> [Option<u64>; 2] {
        let has_two = matches!(executor, Executor::Unknown { .. });
        [self.run_by(executor).next(), has_two.then(|| self.run_by(executor).next_back()).flatten()]
    }

    fn take_waker(&mut self, number: u64) -> Option<Waker> {
        self.waiters.get_mut(&number)?.waker.take()
    }

    fn notify(&mut self) -> Option<Waker> {
        self.estimate = None;
        let head = self.waiters.values_mut().next()?;
        head.notified = true;
        head.waker.take()
    }
}

impl<C: QueuedCost> QueueMap<C> {
    fn subscribe(&mut self, id: u64, keys: &[u128]) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        for key in keys {
            if !queue.keys.contains(key) {
                queue.keys.push(*key);
                self.by_key.entry(*key).or_default().insert(id);
            }
        }
    }

    fn pass_over(
        &mut self,
        id: u64,
        executor: Executor,
        matches: impl Fn(&C::Request) -> bool,
    ) -> Option<()> {
        let queue = self.queues.get_mut(&id)?;
        let numbers: Vec<_> =
            queue.run_by(executor).filter(|it| matches(&queue.waiters[it].request)).collect();
        // They are woken in order, so that the first is also the first to rejoin.
        self.to_wake.extend(numbers.iter().filter_map(|&number| queue.take_waker(number)));
        numbers.into_iter().for_each(|number| _ = self.remove(id, number, None));
        Some(())
    }

    /// Takes a waiter out, and wakes any that takes over as a watchdog or as the head. A head passes on `estimate`.
    fn remove(&mut self, id: u64, number: u64, estimate: Option<C::Estimate>) -> Option<Entry<C>> {
        let queue = self.queues.get_mut(&id)?;
        let was_head = queue.head() == Some(number);
        let waiter = queue.waiters.remove(&number)?;
        if let Some(deadline) = C::deadline(&waiter.request) {
            queue.deadlines.remove(&(deadline, number));
        }
        if number < queue.checked_below {
            queue.cost.remove(&waiter.request);
        }
        let executor = C::executor(&waiter.request);
        let old_watchdogs = queue.watchdogs(executor);
        queue.by_executor.remove(&(executor, number));
        for new in queue.watchdogs(executor).into_iter().filter(|it| !old_watchdogs.contains(it)).flatten() {
            self.to_wake.extend(queue.take_waker(new));
        }
        if was_head {
            queue.progress += 1;
            queue.estimate = estimate.filter(|_| !waiter.notified);
            self.to_wake.extend(queue.head().and_then(|head| queue.take_waker(head)));
        }
        if queue.waiters.is_empty() {
            for key in self.queues.remove(&id)?.keys {
                if self.by_key.get_mut(&key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                    self.by_key.remove(&key);
                }
            }
        }
        Some(waiter)
    }

    /// Runs the admission check on the waiters that have not had it, as long as there is an estimate.
    fn check_new_waiters(&mut self, id: u64) {
        while let Some(queue) = self.queues.get_mut(&id)
            && let Some(estimate) = &queue.estimate
            && let Some((&number, waiter)) = queue.waiters.range(queue.checked_below..).next()
        {
            match queue.cost.check(estimate, &waiter.request, queue.head() == Some(number)) {
                Ok(()) => {
                    queue.cost.add(&waiter.request);
                    queue.checked_below = number + 1;
                }
                Err(refusal) => {
                    self.refused.insert(number, refusal);
                    let waker = self.remove(id, number, None).and_then(|waiter| waiter.waker);
                    self.to_wake.extend(waker);
                }
            }
        }
    }
}
