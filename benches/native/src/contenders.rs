//! The limiters that are timed: ours through the shared library, and governor.

use std::ffi::{CString, c_char, c_int, c_void};
use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::ptr;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// Makes a call for each key, and counts those that were admitted.
pub type Contender = Box<dyn Fn(&[String]) -> usize + Sync>;

/// `rlimit_options`.
#[repr(C)]
struct Options {
    size: usize,
    name: *const c_char,
    rest: [u64; 4],
}

pub struct Library {
    pub path: String,
    new: unsafe extern "C" fn(*const c_char, *const Options, *mut c_char, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    allow: unsafe extern "C" fn(*const c_void, *const u8, usize, u64) -> c_int,
    allow_many:
        unsafe extern "C" fn(*const c_void, *const *const u8, *const usize, usize, u64, *mut bool) -> i32,
}

pub struct Ours {
    library: &'static Library,
    handle: *mut c_void,
    name: Option<String>,
}

// SAFETY: the header says that a limiter is safe to use from any thread.
unsafe impl Sync for Ours {}

impl Library {
    pub fn load(path: &str) -> &'static Self {
        // SAFETY: the types are those of rlimit.h, and the library is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path).unwrap()));
            Box::leak(Box::new(Self {
                path: path.into(),
                new: *library.get(b"rlimit_new").unwrap(),
                free: *library.get(b"rlimit_free").unwrap(),
                allow: *library.get(b"rlimit_allow").unwrap(),
                allow_many: *library.get(b"rlimit_allow_many").unwrap(),
            }))
        }
    }

    pub fn private(&'static self, limits: &str) -> Ours {
        self.limiter(limits, None)
    }

    pub fn shared(&'static self, limits: &str) -> Ours {
        self.limiter(limits, Some(format!("bench-{}", fastrand::u64(..))))
    }

    fn limiter(&'static self, limits: &str, name: Option<String>) -> Ours {
        let (text, c_name) =
            (CString::new(limits).unwrap(), name.clone().map(|name| CString::new(name).unwrap()));
        let c_name = c_name.as_ref().map_or(ptr::null(), |name| name.as_ptr());
        let options = Options { size: size_of::<Options>(), name: c_name, rest: [0; 4] };
        // SAFETY: the strings and the options outlive the call.
        let handle = unsafe { (self.new)(text.as_ptr(), &options, ptr::null_mut(), 0) };
        assert!(!handle.is_null(), "cannot build {limits:?}");
        Ours { library: self, handle, name }
    }
}

impl Ours {
    pub fn one_by_one(self) -> Contender {
        self.at_cost(1)
    }

    pub fn at_cost(self, cost: u64) -> Contender {
        Box::new(move |keys| {
            let (allow, handle) = (self.library.allow, self.handle());
            // SAFETY: the handle is live, and each key has this many bytes.
            keys.iter().map(|key| unsafe { allow(handle, key.as_ptr(), key.len(), cost) } as usize).sum()
        })
    }

    pub fn in_batches<const N: usize>(self) -> Contender {
        let batch = move |keys: &[String; N]| {
            let (starts, lens) = (keys.each_ref().map(|key| key.as_ptr()), keys.each_ref().map(String::len));
            let mut allowed = [false; N];
            // SAFETY: the handle is live, and each array has `N` items.
            let status = unsafe {
                (self.library.allow_many)(
                    self.handle(),
                    starts.as_ptr(),
                    lens.as_ptr(),
                    N,
                    1,
                    allowed.as_mut_ptr(),
                )
            };
            assert_eq!(status, 0);
            allowed.iter().filter(|&&allowed| allowed).count()
        };
        Box::new(move |keys| keys.as_chunks().0.iter().map(&batch).sum())
    }

    fn handle(&self) -> *const c_void {
        self.handle
    }
}

impl Drop for Ours {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.library.free)(self.handle) };
        self.name.iter().for_each(|name| rlimit::remove(name, None).unwrap());
    }
}

/// This many calls at once, and a slow refill.
fn quota(burst: u32) -> Quota {
    Quota::per_hour(NonZeroU32::new(burst.min(100_000)).unwrap()).allow_burst(NonZeroU32::new(burst).unwrap())
}

fn keyed(burst: u32, hasher: impl BuildHasher + Clone + Default + Send + Sync + 'static) -> Contender {
    let limiter = RateLimiter::dashmap_with_hasher(quota(burst), hasher);
    Box::new(move |keys| keys.iter().filter(|key| limiter.check_key(*key).is_ok()).count())
}

pub fn governor(burst: u32) -> Contender {
    keyed(burst, std::hash::RandomState::new())
}

pub fn tuned_governor(burst: u32) -> Contender {
    keyed(burst, foldhash::fast::RandomState::default())
}

pub fn direct_governor(burst: u32) -> Contender {
    let limiter: DefaultDirectRateLimiter = RateLimiter::direct(quota(burst));
    Box::new(move |keys| keys.iter().filter(|_| limiter.check().is_ok()).count())
}
