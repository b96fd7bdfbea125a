//! Hints to the processor and the kernel about memory.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use nix::sys::mman::{MmapAdvise, madvise};

/// Starts to load the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes no memory. It hides the latency of the sort's and the
    // combine table's random reads.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Advises the kernel on the whole huge pages in `memory`, from `skipped` bytes on. A refusal is harmless.
fn advise<T>(memory: &mut [MaybeUninit<T>], skipped: usize, advice: MmapAdvise) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, length) = (memory.as_mut_ptr().cast::<u8>(), size_of_val(memory));
    let skipped = (start.addr() + skipped).next_multiple_of(HUGE_PAGE) - start.addr();
    if let (Some(first), Some(rest)) =
        (NonNull::new(start.wrapping_add(skipped)), length.checked_sub(skipped))
    {
        // SAFETY: the range lies within `memory`, which is ours alone and has no content to lose.
        let _ = unsafe { madvise(first.cast(), rest - rest % HUGE_PAGE, advice) };
    }
}

/// Asks for huge pages, but not at the start of `memory`, which is all that a small task touches.
pub(crate) fn prefer_huge_pages<T>(memory: &mut [MaybeUninit<T>]) {
    advise(memory, 256 << 10, MmapAdvise::MADV_HUGEPAGE);
}

/// Gives back the memory of a vector's unused capacity, and keeps the address space.
pub(super) fn release_spare<T>(vector: &mut Vec<T>) {
    advise(vector.spare_capacity_mut(), 0, MmapAdvise::MADV_DONTNEED);
}

/// Reserves address space, which takes memory only as it is filled.
pub(super) fn reserve_huge<T>(vector: &mut Vec<T>, capacity: usize) {
    if vector.capacity() < capacity {
        vector.reserve_exact(capacity - vector.len());
        prefer_huge_pages(vector.spare_capacity_mut());
    }
}
