//! Any text gives limits that print and parse back, or a message that is safe to show.
#![no_main]

use rlimit::Limits;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Limits>() {
        Ok(limits) => assert_eq!(limits.to_string().parse(), Ok(limits)),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
});
