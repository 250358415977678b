//! mimalloc, with batch-sized blocks rounded up to a power of two.
//!
//! It keeps freed blocks apart by size and by thread. Batches come in every size, so each of a dozen
//! sizes would keep blocks of its own resident; rounded, they reuse the same few.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

use mimalloc::MiMalloc;

const BATCH_SIZES: std::ops::Range<usize> = 16 << 10..1 << 20;

#[global_allocator]
static ALLOCATOR: Rounding = Rounding;

struct Rounding;

#[inline]
fn rounded_size(size: usize) -> usize {
    if BATCH_SIZES.contains(&size) { size.next_power_of_two() } else { size }
}

#[inline]
fn rounded(layout: Layout) -> Layout {
    Layout::from_size_align(rounded_size(layout.size()), layout.align()).unwrap_or(layout)
}

// SAFETY: every call goes to mimalloc with a size that is no smaller, and the same layout always rounds the same way.
unsafe impl GlobalAlloc for Rounding {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { MiMalloc.alloc(rounded(layout)) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { MiMalloc.alloc_zeroed(rounded(layout)) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, rounded(layout)) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        unsafe { MiMalloc.realloc(block, rounded(layout), rounded_size(new_size)) }
    }
}
