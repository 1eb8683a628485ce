//! Global memory, about as weak as the PTX memory model allows.
//!
//! Each SM has a write-back cache. A store waits in it for a random time, so stores reach memory
//! late and in any order; a release makes the SM's earlier stores go before its next one. A line
//! records the tick at which it was read, and a warp's [`View`] says how old a line it may still
//! use. An acquire moves the view up to the present, and barriers pass views on.

mod line;
mod space;

use std::sync::atomic::{Ordering, fence};

use self::line::{LINE_BYTES, Line};
pub use self::space::{AddressSpace, Mappings, Place, Region};
use crate::random::Random;

const LINES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Block,
    Device,
    System,
}

#[derive(Clone, Copy)]
pub struct Order {
    pub acquire: bool,
    pub release: bool,
    /// `fence.sc`, which also keeps earlier stores before later loads.
    pub sequential: bool,
    pub scope: Scope,
}

/// How old a value a load may return.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// From the read-only cache, which no store or fence affects.
    AtLaunch,
    /// A weak load: as of the warp's last acquire.
    Acquired,
    /// A relaxed or volatile load: it may lag, but only briefly.
    Recent,
    Latest,
}

/// The oldest ticks at which usable lines of device and host memory were filled.
#[derive(Clone, Copy, Default)]
pub struct View {
    device: u64,
    host: u64,
}

impl View {
    pub fn join(&mut self, other: Self) {
        *self = Self { device: self.device.max(other.device), host: self.host.max(other.host) };
    }

    fn accepts(self, line: &Line) -> bool {
        line.filled >= if line.on_host { self.host } else { self.device }
    }
}

struct Caches {
    lines: Vec<Line>,
    read_only: Vec<Line>,
    /// When to write back which line. Every dirty line is here.
    delayed: Vec<(u64, usize)>,
    next_due: u64,
    /// If a release has come since the last store, the time until which the next must wait.
    released: Option<u64>,
}

pub struct Memory {
    sms: Vec<Caches>,
    /// Counts acquires. Never 0.
    tick: u64,
    /// The tick of the last system-scope acquire, which a device-scope acquire may inherit.
    system_acquired: u64,
    now: u64,
    longest_delay: u64,
    random: Random,
    written: bool,
}

fn slot(line: usize) -> usize {
    let number = line / LINE_BYTES;
    (number ^ (number / LINES) ^ (number / LINES / LINES)) % LINES
}

impl Memory {
    pub fn new(sm_count: usize, longest_delay: u64, random: Random) -> Self {
        let caches = |_| Caches {
            lines: vec![Line::EMPTY; LINES],
            read_only: vec![Line::EMPTY; LINES],
            delayed: Vec::new(),
            next_due: u64::MAX,
            released: None,
        };
        let sms = (0..sm_count).map(caches).collect();
        Self { sms, tick: 1, system_acquired: 1, now: 0, longest_delay, random, written: false }
    }

    /// A view of all that has been written back, as far as an acquire at `scope` must see it.
    pub fn acquire(&mut self, scope: Scope) -> View {
        if scope == Scope::Block {
            return View::default();
        }
        self.tick += 1;
        if scope == Scope::System {
            self.system_acquired = self.tick;
        }
        View { device: self.tick, host: self.system_acquired }
    }

    pub fn release(&mut self, sm: usize, order: Order) {
        if order.scope == Scope::Block {
            return;
        }
        if order.sequential {
            self.write_back(sm, u64::MAX);
            // Pairs with the sequentially consistent fences of the host and of other devices.
            fence(Ordering::SeqCst);
        } else if let Caches { released: released @ None, delayed, .. } = &mut self.sms[sm] {
            // Not always, or a warp whose neighbours keep storing would never get its turn.
            let last_due = delayed.last().filter(|_| !self.random.one_in(4));
            *released = Some(last_due.map_or(0, |&(due, _)| due));
        }
    }

    /// The SM's next store is held back until then, so that a release does not hurry the stores
    /// before it, and with them hide a missing `fence.sc`.
    pub fn held_until(&self, sm: usize) -> u64 {
        self.sms[sm].released.unwrap_or(0)
    }

    /// `view` is the grid's for [`Freshness::AtLaunch`], else the warp's.
    #[inline]
    pub fn load<const N: usize>(
        &mut self,
        sm: usize,
        place: Place,
        freshness: Freshness,
        view: View,
    ) -> [u8; N] {
        let (slot, range) = (slot(place.line()), place.offset()..place.offset() + N);
        let read_only = freshness == Freshness::AtLaunch;
        let line = self.line(sm, slot, read_only);
        if line.tag != place.line() || !view.accepts(line) {
            self.fill(sm, place, read_only);
        }
        if matches!(freshness, Freshness::Recent | Freshness::Latest) {
            let line = &mut self.sms[sm].lines[slot];
            if freshness == Freshness::Latest || self.now >= line.recent_until {
                line.read(range.clone());
            }
            self.publish(sm, place.line(), place.on_host);
        }
        self.line(sm, slot, read_only).bytes[range].try_into().expect("the range has N bytes")
    }

    #[inline]
    pub fn store<const N: usize>(&mut self, sm: usize, place: Place, bytes: [u8; N]) {
        self.honour_release(sm);
        let slot = slot(place.line());
        let line = &self.sms[sm].lines[slot];
        if line.tag != place.line() || line.dirty == 0 {
            self.delay(sm, place);
        }
        let line = &mut self.sms[sm].lines[slot];
        line.bytes[place.offset()..][..N].copy_from_slice(&bytes);
        line.dirty |= u128::MAX >> (LINE_BYTES - N) << place.offset();
    }

    /// An atomic operation, which goes straight to memory. Gives the old value.
    pub fn update(
        &mut self,
        sm: usize,
        place: Place,
        bytes: usize,
        update: impl Fn(u64) -> u64,
    ) -> u64 {
        self.honour_release(sm);
        let slot = slot(place.line());
        let cached = self.sms[sm].lines[slot].tag == place.line();
        if cached {
            self.write_line_back(sm, slot);
        }
        let old = place.update(bytes, &update);
        if cached {
            self.sms[sm].lines[slot].read(place.offset()..place.offset() + bytes);
        }
        self.publish(sm, place.line(), place.on_host);
        self.written |= update(old) != old;
        old
    }

    /// Writes back what is due.
    pub fn advance(&mut self, now: u64) {
        self.now = now;
        (0..self.sms.len()).for_each(|sm| self.write_back(sm, now));
    }

    pub fn write_all_back(&mut self) {
        (0..self.sms.len()).for_each(|sm| self.write_back(sm, u64::MAX));
    }

    pub fn next_due(&self) -> u64 {
        self.sms.iter().map(|caches| caches.next_due).min().unwrap_or(u64::MAX)
    }

    /// Whether anything has been written since the last call.
    pub fn take_written(&mut self) -> bool {
        std::mem::take(&mut self.written)
    }

    fn line(&mut self, sm: usize, slot: usize, read_only: bool) -> &mut Line {
        let caches = &mut self.sms[sm];
        if read_only { &mut caches.read_only[slot] } else { &mut caches.lines[slot] }
    }

    /// The line for `place`, which evicts any other from its slot.
    fn claim(&mut self, sm: usize, place: Place, read_only: bool) -> &mut Line {
        let slot = slot(place.line());
        if self.line(sm, slot, read_only).tag != place.line() {
            if !read_only {
                self.write_line_back(sm, slot);
            }
            self.line(sm, slot, read_only).filled = 0;
        }
        let line = self.line(sm, slot, read_only);
        (line.tag, line.on_host) = (place.line(), place.on_host);
        line
    }

    fn fill(&mut self, sm: usize, place: Place, read_only: bool) {
        let (tick, recent_until) = (self.tick, self.now + self.random.below(self.longest_delay));
        let line = self.claim(sm, place, read_only);
        (line.filled, line.recent_until) = (tick, recent_until);
        line.read(0..LINE_BYTES);
    }

    fn delay(&mut self, sm: usize, place: Place) {
        self.claim(sm, place, false);
        let due = self.now + self.random.below(self.longest_delay);
        let caches = &mut self.sms[sm];
        caches.delayed.push((due, slot(place.line())));
        caches.next_due = caches.next_due.min(due);
        self.written = true;
    }

    fn honour_release(&mut self, sm: usize) {
        if self.sms[sm].released.is_some() {
            self.sms[sm].released = None;
            self.write_back(sm, u64::MAX);
        }
    }

    fn write_back(&mut self, sm: usize, until: u64) {
        if self.sms[sm].next_due > until {
            return;
        }
        let mut delayed = std::mem::take(&mut self.sms[sm].delayed);
        for (_, slot) in delayed.extract_if(.., |&mut (due, _)| due <= until) {
            self.write_line_back(sm, slot);
        }
        self.sms[sm].next_due = delayed.iter().map(|&(due, _)| due).min().unwrap_or(u64::MAX);
        self.sms[sm].delayed = delayed;
    }

    fn write_line_back(&mut self, sm: usize, slot: usize) {
        let line = &mut self.sms[sm].lines[slot];
        if line.dirty != 0 {
            line.write_back();
            let (tag, on_host) = (line.tag, line.on_host);
            self.publish(sm, tag, on_host);
        }
    }

    /// A device-scope acquire does not renew lines of host memory, yet must see what another SM
    /// wrote or observed there. So that SM expires the other SMs' copies.
    fn publish(&mut self, sm: usize, tag: usize, on_host: bool) {
        if !on_host {
            return;
        }
        for (other, caches) in self.sms.iter_mut().enumerate() {
            let line = &mut caches.lines[slot(tag)];
            if other != sm && line.tag == tag {
                line.filled = 0;
            }
        }
    }
}
