//! Pinned buffers through which copies reach pageable memory.
//!
//! A lane borrows two from its context's pool at its first such copy. Copies fill one, and go on to the
//! other as soon as all the copies in that one are done.

use std::cell::UnsafeCell;
use std::sync::Arc;

use bytemuck::Zeroable;
use warpshim_kernels::CacheLine;

use super::memory::LANES;
use crate::driver;
use crate::state::Context;
use crate::state::pinned::Pinned;
use crate::sync::Mutex;
use crate::tuning::master::{FIRST_STAGED_LANES, MAX_COPY_BYTES};

/// Copies are fastest between addresses that agree modulo this.
const VECTOR_BYTES: usize = 16;
const BUFFER_BYTES: usize = MAX_COPY_BYTES + VECTOR_BYTES;

#[repr(C, align(128))]
pub struct StagingBuffer(UnsafeCell<[u8; BUFFER_BYTES]>);

// SAFETY: its bytes are reached only through a `StagedRange`, and no two of those overlap.
unsafe impl Sync for StagingBuffer {}
// SAFETY: it is plain bytes.
unsafe impl Zeroable for StagingBuffer {}

/// Its lane or the pool holds one reference, and each range in it another.
type CountedBuffer = Arc<CacheLine<Pinned<StagingBuffer>>>;

/// One copy's bytes in a buffer. They are not reused while this lives or its task is unfinished.
pub struct StagedRange {
    buffer: CountedBuffer,
    start: usize,
    bytes: usize,
    pub device_address: u64,
}

impl StagedRange {
    /// # Safety
    ///
    /// The range's task has not been queued yet, or has finished.
    pub unsafe fn contents(&mut self) -> &mut [u8] {
        let StagingBuffer(bytes) = &*self.buffer.0;
        // SAFETY: the range lies within the buffer, and only this value and its task use it.
        unsafe {
            std::slice::from_raw_parts_mut(bytes.get().cast::<u8>().add(self.start), self.bytes)
        }
    }
}

#[derive(Default)]
pub struct StagingPool(Mutex<BufferPairs>);

#[derive(Default)]
struct BufferPairs {
    free: Vec<[CountedBuffer; 2]>,
    total: usize,
}

impl StagingPool {
    pub fn is_empty(&self) -> bool {
        self.0.lock().free.is_empty()
    }

    /// Doubles the pool, up to a pair for each lane. The context is current, stopped and idle.
    pub fn grow(&self, context: &Arc<Context>) -> driver::Result<()> {
        let total = self.0.lock().total;
        let more = total.max(FIRST_STAGED_LANES).min(LANES - total);
        if more > 0 {
            let buffers = Pinned::array(context, 2 * more)?;
            let counted = |buffer: &Pinned<StagingBuffer>| Arc::new(CacheLine(buffer.clone()));
            let mut pairs = self.0.lock();
            pairs.total += more;
            // So that taking a pair back never allocates.
            pairs.free.reserve(total + more);
            pairs.free.extend(buffers.chunks(2).map(|it| [counted(&it[0]), counted(&it[1])]));
        }
        Ok(())
    }
}

/// One lane's use of the pool.
pub struct Staging {
    pool: Arc<StagingPool>,
    buffers: Option<[CountedBuffer; 2]>,
    current: usize,
    used: usize,
    /// For each buffer, the lane's position after the last task that uses it.
    busy_until: [u64; 2],
    /// A copy has found the pool empty.
    pub was_refused: bool,
}

impl Staging {
    pub fn new(pool: Arc<StagingPool>) -> Self {
        let (used, busy_until) = (BUFFER_BYTES, [0; 2]);
        Self { pool, buffers: None, current: 0, used, busy_until, was_refused: false }
    }

    pub fn has_buffers(&self) -> bool {
        self.buffers.is_some()
    }

    /// Returns the buffers to the pool. No task of the lane is left to run.
    pub fn release(&mut self) {
        if let Some(buffers) = self.buffers.take() {
            self.pool.0.lock().free.push(buffers);
            (self.used, self.busy_until) = (BUFFER_BYTES, [0; 2]);
        }
    }

    pub fn make_room(&mut self, bytes: usize, done: impl FnOnce() -> u64) -> bool {
        if self.used + VECTOR_BYTES + bytes <= BUFFER_BYTES {
            return true;
        }
        if self.buffers.is_none() {
            self.borrow_buffers();
        }
        let Some(buffers) = &mut self.buffers else { return false };
        let other = 1 - self.current;
        // `get_mut` acquires, and so pairs with the drop of the buffer's last range.
        let is_free =
            Arc::get_mut(&mut buffers[other]).is_some() && done() >= self.busy_until[other];
        if is_free {
            (self.current, self.used) = (other, 0);
        }
        is_free
    }

    /// A download of their last lane may not have been read yet, so each must first prove to be free.
    #[cold]
    fn borrow_buffers(&mut self) {
        self.buffers = self.pool.0.lock().free.pop();
        match &self.buffers {
            Some([first, _]) => self.current = usize::from(Arc::strong_count(first) == 1),
            None => self.was_refused = true,
        }
    }

    /// After `make_room`. The range is aligned like `other_end`, for a task that ends at `until`.
    pub fn take(&mut self, bytes: usize, other_end: u64, until: u64) -> StagedRange {
        let start = self.used + (other_end as usize).wrapping_sub(self.used) % VECTOR_BYTES;
        assert!(start + bytes <= BUFFER_BYTES, "room was made");
        (self.used, self.busy_until[self.current]) = (start + bytes, until);
        let buffer = self.buffers.as_ref().expect("room was made")[self.current].clone();
        let device_address = buffer.0.device_address() + start as u64;
        StagedRange { buffer, start, bytes, device_address }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::{RawContext, fake};
    use crate::state::testing::thread_in_new_process;

    fn staging() -> Staging {
        let thread = thread_in_new_process();
        fake::make_current(RawContext(1));
        let pool = Arc::<StagingPool>::default();
        pool.grow(&thread.context().unwrap()).unwrap();
        Staging::new(pool)
    }

    #[test]
    fn a_buffer_is_reused_only_when_its_tasks_are_done_and_its_ranges_dropped() {
        let mut staging = staging();
        let mut take = |done, until| {
            staging
                .make_room(MAX_COPY_BYTES, || done)
                .then(|| staging.take(MAX_COPY_BYTES, 15, until))
        };
        let first = take(0, 80).unwrap();
        drop(take(0, 160).unwrap());
        assert!(take(80, 240).is_none());
        let address = first.device_address;
        drop(first);
        assert!(take(0, 240).is_none());
        assert_eq!(take(80, 240).unwrap().device_address, address);
    }

    #[test]
    fn ranges_do_not_overlap_and_are_aligned_like_the_other_end() {
        let mut staging = staging();
        let mut end = 0;
        for (bytes, other_end) in [(3, 0x207), (1, 0x300), (40, 0x40f), (16, 0x501)] {
            assert!(staging.make_room(bytes, || 0));
            let address = staging.take(bytes, other_end, 0).device_address;
            assert!(address >= end && address % 16 == other_end % 16);
            end = address + bytes as u64;
        }
    }

    #[test]
    fn buffers_pass_to_another_lane_but_an_unread_download_is_kept() {
        let pool = staging().pool;
        let mut lanes = [(); FIRST_STAGED_LANES + 1].map(|()| Staging::new(pool.clone()));
        let [first, others @ .., late] = &mut lanes;
        assert!(first.make_room(8, || 0) && others.iter_mut().all(|it| it.make_room(8, || 0)));
        assert!(!late.make_room(8, || 0) && late.was_refused && !first.was_refused);

        let unread = first.take(8, 0, 16);
        first.release();
        assert!(late.make_room(MAX_COPY_BYTES, || 0));
        assert!(!Arc::ptr_eq(&late.take(MAX_COPY_BYTES, 0, 16).buffer, &unread.buffer));
        assert!(!late.make_room(8, || 16));
        drop(unread);
        assert!(late.make_room(8, || 16));
    }
}
