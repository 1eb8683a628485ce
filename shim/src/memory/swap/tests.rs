use std::path::Path;
use std::sync::atomic::AtomicU32;

use warpshim_ledger::{Identity, Ledger, ShareStatus, Terms};

use super::*;
use crate::driver::{Backing, Block, fake_mapping};
use crate::memory::region::{Chunk, ChunkMemory, Region};
use crate::state::testing::thread_in_new_process;
use crate::state::{GRANULE, Tier};
use crate::sync::poll_until;

const GPU: Device = Device(0);
const CHUNKS: u64 = 6;
/// Only a test that fails waits for this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Its terms are read before each chunk is copied, and the fifth such read panics.
struct FailingJob {
    entry: &'static LedgerEntry,
    reads_in_move: AtomicU32,
}

impl JobSharing for FailingJob {
    fn total(&self, _: Device, real: u64) -> u64 {
        real
    }

    fn allowed(&self, _: Device) -> u64 {
        u64::MAX
    }

    fn claim(&self, _: Device, _: u64) -> bool {
        true
    }

    fn refund(&self, _: Device, _: u64) {}

    fn entry(&self, _: Device) -> Option<&'static LedgerEntry> {
        Some(self.entry)
    }

    fn kept_for_others(&self, _: Device) -> u64 {
        0
    }

    fn is_siblings_home(&self, _: Device) -> bool {
        false
    }

    fn terms(&self, _: Device) -> Terms {
        let is_due = process().has(Flag::Stop) && self.reads_in_move.fetch_add(1, Relaxed) == 4;
        assert!(!is_due, "planted");
        Terms::default()
    }
}

fn join(ledger: &Path, job: &str) -> &'static LedgerEntry {
    let status = ShareStatus::new(Terms::default(), true, now());
    let entry = LedgerEntry::take(Ledger::open(ledger).unwrap(), &Identity::named(job), &status);
    Box::leak(Box::new(entry.unwrap()))
}

/// Gives the chunks' addresses. Each chunk holds its own address.
fn fill(heap: &mut Heap) -> Vec<u64> {
    let block = || Block::create(&Backing::on(GPU), GRANULE).unwrap();
    let (mut region, tier) =
        (Region::reserve(CHUNKS * GRANULE, GPU, None).unwrap(), Tier::Gpu(GPU));
    for _ in 0..CHUNKS {
        let (at, memory) =
            (region.mapped_end(), ChunkMemory { block: block(), tier, extra_charge: None });
        region.push(Chunk { at, belongs: tier, memory, _charge: None }, &[]).unwrap();
        fake_mapping::write(at, at).unwrap();
        // With spares, the move does not depend on this machine's free memory.
        heap.host.keep(block());
    }
    let addresses = region.chunks.iter().map(|chunk| chunk.at).collect();
    heap.insert(region);
    addresses
}

#[test]
fn a_panic_in_mid_move_turns_swapping_off_and_leaves_the_data_whole() {
    let (thread, directory) = (thread_in_new_process(), tempfile::tempdir().unwrap());
    let process = thread.process;
    fake_mapping::install();
    process.contexts.created(process, RawContext(0x5a00), GPU);
    let [entry, neighbour] =
        ["holder", "newcomer"].map(|it| join(&directory.path().join("gpu"), it));
    placed().job.get_or_init(|| Box::leak(Box::new(FailingJob { entry, reads_in_move: 0.into() })));
    Swapper::add(GPU).unwrap();
    let addresses = change(fill);

    let mut request = Swap::default();
    (request.queued_since, request.wanted) = (now(), CHUNKS * GRANULE);
    request.ask(Some(entry.slot()));
    let victim = || Tenants::read(neighbour, Terms::default(), request).victim().map(|it| it.slot);
    assert!(poll_until(TIMEOUT, || victim() == Some(entry.slot())));
    assert!(poll_until(TIMEOUT, || {
        let mut renewed = request;
        renewed.seen_at = now();
        neighbour.publish(&renewed);
        neighbour.wake(entry.slot());
        has_ended() && !process.has(Flag::Swap)
    }));

    // Two chunks had moved and two were in flight. The program's next change must not offer the rest.
    let Movable { here, away, .. } = change(|heap| heap.totals.movable_on(GPU));
    assert_eq!((here, away), (4 * GRANULE, 2 * GRANULE));
    assert_eq!(victim(), None);
    assert!(addresses.iter().all(|&at| fake_mapping::read(at) == Some(at)));
    assert!(!process.has(Flag::Stop) && !process.has(Flag::Swap));
    assert!(Swapper::on(GPU).is_none() && Swapper::add(GPU).is_none());
}
