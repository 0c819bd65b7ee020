//! Sixteen control bytes, compared at once.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{
    _MM_HINT_T0, _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_prefetch, _mm_set1_epi8,
};

pub(super) const GROUP: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Group([u8; GROUP]);

/// The positions of the set bits, lowest first.
pub(super) struct Offsets(u32);

impl Iterator for Offsets {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let offset = (self.0 != 0).then(|| self.0.trailing_zeros() as usize);
        self.0 &= self.0.wrapping_sub(1);
        offset
    }
}

impl Group {
    /// # Safety
    /// The 16 bytes are readable, and the caller holds the lock that their writers take.
    #[inline(always)]
    pub(super) unsafe fn load(bytes: *const u8) -> Self {
        // SAFETY: as the caller promised.
        Self(unsafe { bytes.cast::<[u8; GROUP]>().read() })
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(super) fn matching(self, byte: u8) -> Offsets {
        // SAFETY: every x86-64 CPU has SSE2, and the load reads our own 16 bytes.
        let equal = unsafe {
            _mm_movemask_epi8(_mm_cmpeq_epi8(
                _mm_loadu_si128(self.0.as_ptr().cast()),
                _mm_set1_epi8(byte as i8),
            ))
        };
        Offsets(equal as u32)
    }

    #[cfg(not(target_arch = "x86_64"))]
    #[inline(always)]
    pub(super) fn matching(self, byte: u8) -> Offsets {
        Offsets(
            self.0.iter().enumerate().fold(0, |bits, (offset, &own)| bits | u32::from(own == byte) << offset),
        )
    }

    /// The bytes of one word that are not 0.
    #[inline(always)]
    pub(super) fn filled_in(word: u64) -> Offsets {
        let mut bytes = [0; GROUP];
        bytes[..8].copy_from_slice(&word.to_ne_bytes());
        Offsets(!Self(bytes).matching(0).0 & 0xff)
    }
}

/// Asks the CPU to start fetching an address, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}
