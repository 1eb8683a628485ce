//! Tells a rank's kernels which peers have gone, so that none waits for them for ever.
//!
//! A peer that leaves, aborts or dies closes its socket. That is no error by itself, since all that it had to send
//! may be in the inbox. Only a kernel can tell, and it says so.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use once_cell::sync::OnceCell;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};
use warpshim_common::error;
use warpshim_kernels::collective::DIRECT_ABORTED;

use crate::collective::device::LentSignals;
use crate::driver::{Api, Error, Result, nccl};
use crate::sync;
use crate::tuning::collective::LOST_PEER_LOOK;

const LOST_PEER: Error = Error { api: Api::ncclCommGetAsyncError, status: nccl::REMOTE_ERROR };

pub struct PeerWatch(Arc<WatchedPeers>);

struct WatchedPeers {
    signals: LentSignals,
    sockets: Vec<UnixStream>,
    has_complained: OnceCell<()>,
}

impl PeerWatch {
    /// There is a socket for each peer, in order.
    pub fn start(signals: LentSignals, sockets: Vec<UnixStream>) -> io::Result<Self> {
        let shared = Arc::new(WatchedPeers { signals, sockets, has_complained: OnceCell::new() });
        let (watched, abandoned) = (shared.clone(), shared.clone());
        sync::spawn("warpshim-peers", move || watched.watch(), move || abandoned.abort())?;
        Ok(Self(shared))
    }

    pub fn signals_address(&self) -> u64 {
        self.0.signals.device_address()
    }

    /// Ends the rank's kernels, now and later, and its peers' waits for it.
    pub fn abort(&self) {
        self.0.abort();
    }

    pub fn check(&self) -> Result<()> {
        self.0.check()
    }
}

impl Drop for PeerWatch {
    fn drop(&mut self) {
        _ = self.check();
        self.abort();
    }
}

impl WatchedPeers {
    fn is_aborted(&self) -> bool {
        self.signals.gone.load(SeqCst) & DIRECT_ABORTED != 0
    }

    fn check(&self) -> Result<()> {
        if self.signals.has_failed.load(SeqCst) == 0 || self.is_aborted() {
            return Ok(());
        }
        self.has_complained.get_or_init(|| {
            error!("a rank has died or aborted in a collective, whose result is not valid");
        });
        Err(LOST_PEER)
    }

    fn abort(&self) {
        self.signals.gone.store(u32::MAX, SeqCst);
        self.sockets.iter().for_each(|it| _ = it.shutdown(Shutdown::Both));
    }

    fn watch(&self) {
        // A child that the peer has forked keeps its socket open.
        let process_of =
            |socket| pidfd_open(socket_peercred(socket).ok()?.pid, PidfdFlags::empty()).ok();
        let processes: Vec<Option<OwnedFd>> = self.sockets.iter().map(process_of).collect();
        let ends = self.sockets.iter().zip(&processes).enumerate().flat_map(
            |(peer, (socket, process))| {
                process.iter().map(AsFd::as_fd).chain([socket.as_fd()]).map(move |it| (peer, it))
            },
        );
        let mut left = Vec::from_iter(ends);
        let mut timeout = None;
        while !self.sockets.is_empty() && !self.is_aborted() {
            let mut polled =
                Vec::from_iter(left.iter().map(|it| PollFd::from_borrowed_fd(it.1, PollFlags::IN)));
            retry_on_intr(|| poll(&mut polled, timeout.as_ref()))
                .expect("the descriptors are open");
            let ended = left.iter().zip(&polled).filter(|(_, it)| !it.revents().is_empty());
            let gone = ended.fold(0, |gone, (&(peer, _), _)| gone | 1 << peer);
            // It pairs with the kernel's acquire.
            self.signals.gone.fetch_or(gone, SeqCst);
            left.retain(|(peer, _)| gone & 1 << peer == 0);
            // A program that only replays graphs may never ask.
            timeout = Timespec::try_from(LOST_PEER_LOOK).ok();
            _ = self.check();
        }
    }
}
