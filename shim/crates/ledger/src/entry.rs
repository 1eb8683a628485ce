//! A process's entry in a ledger: the slot that it holds, and the row that it keeps there.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use bytemuck::Zeroable;

use crate::debt::Debt;
use crate::pod::ContainerKey;
use crate::presence::Presence;
use crate::{Identity, Ledger, LedgerError, Member, Part, Row, SLOTS, ShareStatus, Slot, policy};

/// The slot is held until this is dropped or the process ends, however it does. Any thread may use it.
pub struct LedgerEntry {
    job: u64,
    place: Mutex<HeldSlot>,
    /// A copy of the ledger's descriptor for a forked child, which may inherit `place` locked. It
    /// guards no other data, so relaxed accesses are enough.
    descriptor: AtomicI32,
}

struct HeldSlot {
    ledger: Arc<Ledger>,
    slot: Slot,
    /// What the row should hold.
    row: Row,
}

impl LedgerEntry {
    pub fn take(
        ledger: Ledger,
        identity: &Identity,
        status: &ShareStatus,
    ) -> Result<Self, LedgerError> {
        let mut row = Row::zeroed();
        row.set(identity);
        row.set(status);
        row.set(&ContainerKey::own());
        let descriptor = ledger.descriptor().into();
        Ok(Self {
            job: identity.job,
            place: HeldSlot::take(ledger, row, identity.job)?.into(),
            descriptor,
        })
    }

    /// Carries the row to another ledger, when this one is no longer in place.
    pub fn move_to(&self, ledger: Ledger) -> Result<(), LedgerError> {
        let mut place = self.place();
        let new = HeldSlot::take(ledger, place.row, self.job)?;
        let old = mem::replace(&mut *place, new);
        self.descriptor.store(place.ledger.descriptor(), Relaxed);
        old.ledger.wake(old.slot);
        if !old.ledger.is_open() {
            // The program has closed the descriptor and may have reused its number, so it must not be
            // closed again.
            mem::forget(old);
        }
        Ok(())
    }

    /// Lets go of the parent's lock, which would otherwise outlive the parent. It is safe in a fork
    /// handler.
    ///
    /// # Safety
    ///
    /// This is a forked child, which will neither use nor drop the entry.
    pub unsafe fn close_in_child(&self) {
        // SAFETY: nothing in this process will use the descriptor again.
        unsafe { libc::close(self.descriptor.load(Relaxed)) };
    }

    pub fn job(&self) -> u64 {
        self.job
    }

    pub fn identity(&self) -> Identity {
        self.place().row.get().unwrap_or_else(Identity::zeroed)
    }

    pub fn slot(&self) -> Slot {
        self.place().slot
    }

    pub fn ledger(&self) -> Arc<Ledger> {
        self.place().ledger.clone()
    }

    /// Writes a part of the row. A write that fails is made again by the next [`Self::rows`].
    pub fn publish<P: Part>(&self, part: &P) {
        let HeldSlot { ledger, slot, row } = &mut *self.place();
        let _ = ledger.write_area(*slot, P::AREA, row.set(part));
    }

    /// Every row by slot, after mending our own if it is damaged. A row that is not empty may still
    /// be that of a process that has ended: see [`Self::is_alive`].
    pub fn rows(&self) -> Vec<Row> {
        let HeldSlot { ledger, slot, row } = &*self.place();
        let mut rows = ledger.rows();
        if rows.get(*slot).is_none_or(|found| found.own_bytes() != row.own_bytes()) {
            let _ = ledger.write_own(*slot, row);
            rows.resize(rows.len().max(slot + 1), Row::zeroed());
            rows[*slot] = *row;
        }
        rows
    }

    /// Repairs what belongs to no process: the header, rows of garbage, and a file that is far too
    /// long. What cannot be repaired does no more harm than before.
    pub fn repair(&self) {
        let (ledger, slot) = (self.ledger(), self.slot());
        let _ = ledger.mend_header();
        let rows = ledger.rows();
        let is_garbage = |row: &Row| row.has::<Identity>() && row.get::<Identity>().is_none();
        for (slot, _) in rows.iter().enumerate().filter(|(_, row)| is_garbage(row)) {
            self.is_alive(slot);
        }
        if rows.iter().position(|row| row.get::<Identity>().is_some()) == Some(slot) {
            let _ = ledger.trim(slot);
        }
    }

    /// The processes in [`Self::rows`], with this one among them.
    pub fn members(&self) -> Vec<Member> {
        members_of(&self.rows())
    }

    /// The job's other living processes.
    pub fn siblings(&self) -> Vec<Member> {
        let (mut members, own) = (self.members(), self.slot());
        members.retain(|it| it.job == self.job && it.slot != own && self.is_alive(it.slot));
        members
    }

    /// The other processes, less those that are found to have ended. `me` takes up its job's latest
    /// terms, and the job's accounts take up any debt that its ended processes left.
    pub fn neighbours(&self, me: &mut Member) -> Vec<Member> {
        let (rows, now) = (self.rows(), crate::now());
        let mut members = members_of(&rows);
        me.slot = self.slot();
        members.retain(|it| !policy::is_suspect(it, me, now) || self.is_alive(it.slot));
        me.adopt_terms(&members);
        // Another job's process that is suspended needs no turn, and outranks nobody.
        let is_there = |it: &Member| {
            it.job == self.job || !Presence::of(&rows[it.slot]).stage().is_suspended()
        };
        members.retain(|it| it.slot != me.slot && is_there(it));
        if me.status.terms().compute_limit.is_some() {
            let debts = rows.iter().enumerate().filter_map(|(slot, row)| Debt::of(slot, row, now));
            for debt in debts.filter(|debt| debt.job == self.job) {
                let siblings = members.iter_mut().filter(|it| it.job == self.job);
                siblings.chain([&mut *me]).for_each(|it| debt.carry_into(&mut it.status, now));
            }
        }
        members
    }

    /// Whether the slot's process lives. If not, its row is wiped.
    pub fn is_alive(&self, slot: Slot) -> bool {
        let place = self.place();
        if slot == place.slot || place.ledger.is_held(slot) {
            return true;
        }
        // Under the slot's lock, so that a newcomer's row is never the one that is wiped.
        let _ = claim(&place.ledger, slot);
        place.ledger.release(slot);
        false
    }

    /// Wakes the slot's process.
    pub fn wake(&self, slot: Slot) {
        self.ledger().wake(slot);
    }

    /// How often this entry has been woken. Read it before the state to be waited on, so that no
    /// wake-up is lost.
    pub fn wake_count(&self) -> u32 {
        self.ledger().wake_count(self.slot())
    }

    /// Sleeps until the entry is woken or `timeout` is over. It returns at once if the entry has been
    /// woken since [`Self::wake_count`] gave `heard`.
    pub fn wait_for_wake(&self, heard: u32, timeout: u64) {
        let (ledger, slot) = (self.ledger(), self.slot());
        ledger.wait_for_wake(slot, heard, timeout);
    }

    fn place(&self) -> MutexGuard<'_, HeldSlot> {
        self.place.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HeldSlot {
    /// The lowest free slot keeps the file short. One that holds another job's debt is the last resort.
    fn take(ledger: Ledger, row: Row, job: u64) -> Result<Self, LedgerError> {
        let (rows, now) = (ledger.rows_as_written(), crate::now());
        let holds_debt = |&slot: &Slot| {
            rows.get(slot).and_then(|row| Debt::of(slot, row, now)).is_some_and(|it| it.job != job)
        };
        let (last_resort, others): (Vec<_>, Vec<_>) = (0..SLOTS).partition(holds_debt);
        for slot in others.into_iter().chain(last_resort) {
            if claim(&ledger, slot)? {
                ledger.write_own(slot, &row)?;
                return Ok(Self { ledger: ledger.into(), slot, row });
            }
        }
        Err(LedgerError::Full)
    }
}

fn members_of(rows: &[Row]) -> Vec<Member> {
    rows.iter().enumerate().filter_map(|(slot, row)| Member::of(slot, row)).collect()
}

/// Takes the slot if it is free, and wipes all of its row but a debt.
fn claim(ledger: &Ledger, slot: Slot) -> io::Result<bool> {
    let row = ledger.row(slot);
    let is_taken = ledger.claim(slot)?;
    if is_taken && let Some(debt) = Debt::of(slot, &row, crate::now()) {
        ledger.write_area(slot, Debt::AREA, Row::zeroed().set(&debt))?;
    }
    Ok(is_taken)
}
