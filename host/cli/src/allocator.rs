//! The system's allocator, with batch-sized blocks shared between threads.
//!
//! Batches come in every size and move from thread to thread. Left alone, their blocks would go back to the
//! kernel and be faulted in again, or pile up in each thread's heap. Here their sizes are rounded up to a
//! power of two, and the last one freed is the next one used, by any thread.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{self, NonNull};
use std::sync::Mutex;

const SMALLEST_BLOCK: usize = 32 << 10;
const LARGEST_BLOCK: usize = 1 << 20;
const SIZES: usize = (LARGEST_BLOCK / SMALLEST_BLOCK).ilog2() as usize + 1;
const BLOCK_ALIGNMENT: usize = 16;
const SHELF_BYTES: usize = 6 << 20;
const SHELF_BLOCKS: usize = 32;

#[global_allocator]
static ALLOCATOR: Sharing = Sharing([const { Mutex::new(Shelf::EMPTY) }; SIZES]);

/// The standard library's lock, because it never allocates.
struct Sharing([Mutex<Shelf>; SIZES]);

/// Free blocks of one size.
struct Shelf {
    blocks: [Option<NonNull<u8>>; SHELF_BLOCKS],
    count: usize,
}

// SAFETY: nothing else points to a block while it is on a shelf, and any thread may free it.
unsafe impl Send for Shelf {}

impl Shelf {
    const EMPTY: Self = Self { blocks: [None; SHELF_BLOCKS], count: 0 };

    fn take(&mut self) -> Option<NonNull<u8>> {
        self.count = self.count.checked_sub(1)?;
        self.blocks.get_mut(self.count)?.take()
    }

    /// `None` if there is no room.
    fn put(&mut self, block: *mut u8, size: usize) -> Option<()> {
        *self.blocks.get_mut(self.count).filter(|_| self.count < SHELF_BYTES / size)? = NonNull::new(block);
        self.count += 1;
        Some(())
    }
}

/// The layout of the block that serves `layout`, if it is batch-sized.
#[inline]
fn block_for(layout: Layout) -> Option<Layout> {
    let is_batch = layout.size() > SMALLEST_BLOCK / 2 && layout.size() <= LARGEST_BLOCK;
    if !is_batch || layout.align() > BLOCK_ALIGNMENT {
        return None;
    }
    Layout::from_size_align(layout.size().next_power_of_two(), BLOCK_ALIGNMENT).ok()
}

impl Sharing {
    #[inline(never)]
    fn with_shelf<T>(&self, block: Layout, step: impl FnOnce(&mut Shelf) -> Option<T>) -> Option<T> {
        step(&mut *self.0.get((block.size() / SMALLEST_BLOCK).checked_ilog2()? as usize)?.lock().ok()?)
    }
}

// SAFETY: every block comes from the system with a size and alignment that are no smaller than was asked for.
// A layout always maps to the same block layout, and a shelf holds only blocks of one.
unsafe impl GlobalAlloc for Sharing {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = block_for(layout);
        match block.and_then(|block| self.with_shelf(block, Shelf::take)) {
            Some(reused) => reused.as_ptr(),
            None => unsafe { System.alloc(block.unwrap_or(layout)) },
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc_zeroed(block_for(layout).unwrap_or(layout)) }
    }

    #[inline]
    unsafe fn dealloc(&self, freed: *mut u8, layout: Layout) {
        let block = block_for(layout);
        if block.and_then(|block| self.with_shelf(block, |shelf| shelf.put(freed, block.size()))).is_none() {
            unsafe { System.dealloc(freed, block.unwrap_or(layout)) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new_layout) = Layout::from_size_align(new_size, layout.align()) else {
            return ptr::null_mut();
        };
        match (block_for(layout), block_for(new_layout)) {
            (None, None) => unsafe { System.realloc(old, layout, new_size) },
            (before, after) if before == after => old,
            _ => unsafe {
                let new = self.alloc(new_layout);
                if !new.is_null() {
                    ptr::copy_nonoverlapping(old, new, layout.size().min(new_size));
                    self.dealloc(old, layout);
                }
                new
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_keep_their_bytes_as_they_grow_shrink_and_change_threads() {
        let churn = |seed: u8, mut buffers: Vec<Vec<u8>>| {
            let mut random = fastrand::Rng::with_seed(seed.into());
            buffers.resize(2 * SHELF_BLOCKS, Vec::new());
            for _ in 0..400 {
                let mark = random.u8(..buffers.len() as u8);
                let (buffer, size) =
                    (&mut buffers[usize::from(mark)], (1 << random.u32(12..22)) + random.usize(..3) - 1);
                assert!(*buffer == vec![mark; buffer.len()]);
                buffer.resize(size, mark);
                buffer.shrink_to_fit();
            }
            buffers
        };
        std::thread::scope(|scope| {
            for seed in 0..2 {
                let buffers = churn(seed, Vec::new());
                scope.spawn(move || churn(seed + 2, buffers));
            }
        });
    }
}
