//! Lets the members of a team write into each other's inboxes, and tries each link.
//!
//! An inbox travels as a descriptor, over a socket between each two members. Whether they are processes or threads
//! makes no difference, and the program's contexts get no peer access that they had not.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use warpshim_common::{info, warn};
use warpshim_kernels::collective::{DIRECT_BLOCKS, DIRECT_PEERS, DirectTeam, NEW_INBOX};
use warpshim_plan::{Collective, Topology};

use super::peer_info::digest;
use super::stream::SetupStream;
use crate::collective::call::CollectiveRequest;
use crate::collective::direct::{DirectLinks, PeerWatch};
use crate::collective::runner::CollectiveRunner;
use crate::driver::nccl::{self, Buffers};
use crate::driver::{self, Block, MappedBlock, Result};
use crate::memory::ipc::wire::{self, Listener, Ticket};
use crate::tuning::collective::{SELF_TEST_TIMEOUT, SELF_TEST_WORDS};

#[derive(Debug, thiserror::Error)]
enum NoLink {
    #[error("{0}")]
    Driver(#[from] driver::Error),
    #[error("{0}")]
    Socket(#[from] io::Error),
    #[error("its context has too many communicators")]
    TooMany,
    #[error("NCCL's variables forbid it")]
    Forbidden,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct InboxOffer {
    ticket: Ticket,
    sms: u32,
}

struct OwnInbox {
    memory: MappedBlock,
    descriptor: OwnedFd,
    listener: Listener,
    offer: InboxOffer,
}

/// Links the ranks of each node of `teams`, or none anywhere. Says whether they are linked.
pub fn connect(
    stream: &SetupStream,
    runner: &mut CollectiveRunner,
    teams: &Topology,
) -> Result<bool> {
    if !(2..=DIRECT_PEERS + 1).contains(&teams.largest_node()) {
        return Ok(false);
    }
    let members = teams.members(teams.node_of(stream.rank));
    let position = members.iter().position(|&it| it == stream.rank).expect("a rank is in its node");

    let own = noting(OwnInbox::new(stream));
    let offers = stream.gather(own.as_ref().map_or(InboxOffer::zeroed(), |it| it.offer))?;
    let Some(own) = own.filter(|_| offers.iter().all(|it| it.sms > 0)) else { return Ok(false) };
    let offers = Vec::from_iter(members.iter().map(|&it| offers[it]));
    // Nobody waits for a call before all are known to have been made.
    let called = noting(own.call(&offers[..position], position));
    let (true, Some(called)) = (stream.vote(called.is_some())?, called) else { return Ok(false) };
    let links = noting(own.link(stream, runner, called, &offers));
    let (true, Some(links)) = (stream.vote(links.is_some())?, links) else { return Ok(false) };

    runner.links = Some(links).filter(|_| members.len() > 1);
    let is_sound = stream.vote(self_test(stream, runner, members.len(), position)?)?;
    if !is_sound {
        runner.links = None;
    }
    Ok(is_sound)
}

fn noting<T>(outcome: std::result::Result<T, NoLink>) -> Option<T> {
    outcome.inspect_err(|cause| info!("a rank cannot reach its peers' memory: {cause}")).ok()
}

impl OwnInbox {
    fn new(stream: &SetupStream) -> std::result::Result<Self, NoLink> {
        if nccl::forbids_peer_access() {
            return Err(NoLink::Forbidden);
        }
        let memory = MappedBlock::create(stream.device, NEW_INBOX.iter().map(|it| it.1).sum())?;
        let fill = |at, (word, bytes)| {
            // SAFETY: the memory is new, and outlives the wait.
            unsafe { stream.handle.fill(at, word, 4, bytes as usize) }.map(|()| at + bytes)
        };
        NEW_INBOX.into_iter().try_fold(memory.address(), fill).and(stream.handle.synchronize())?;
        let (listener, name) = Listener::bind()?;
        let sms = stream.device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let offer = InboxOffer { ticket: Ticket::new(name)?, sms };
        Ok(Self { descriptor: memory.block.export()?, memory, listener, offer })
    }

    /// Gives the inbox to each of the earlier members. None of them has to be listening yet.
    fn call(
        &self,
        earlier: &[InboxOffer],
        position: usize,
    ) -> std::result::Result<Vec<UnixStream>, NoLink> {
        let call = |offer: &InboxOffer| {
            let socket = offer.ticket.present()?;
            wire::send(&socket, &position, Some(self.descriptor.as_fd())).map(|()| socket)
        };
        Ok(earlier.iter().map(call).collect::<io::Result<_>>()?)
    }

    /// Takes the calls of the later members, and the answers of the earlier ones.
    fn trade(
        &self,
        called: Vec<UnixStream>,
        members: usize,
    ) -> io::Result<Vec<(usize, UnixStream, OwnedFd)>> {
        let (position, mut peers) = (called.len(), Vec::new());
        let receive = |socket| {
            let (member, descriptor) = wire::receive(&socket)?;
            io::Result::Ok((member, socket, descriptor.ok_or(io::ErrorKind::InvalidData)?))
        };
        while position + 1 + peers.len() < members {
            let has_ticket = |it: &UnixStream| {
                wire::receive(it).is_ok_and(|it: (Ticket, _)| it.0 == self.offer.ticket)
            };
            let Some(socket) = self.listener.accept()?.filter(has_ticket) else { continue };
            wire::send(&socket, &position, Some(self.descriptor.as_fd()))?;
            peers.push(receive(socket)?);
        }
        called.into_iter().try_for_each(|socket| receive(socket).map(|it| peers.push(it)))?;
        peers.sort_by_key(|it| it.0);
        Ok(peers)
    }

    fn link(
        self,
        stream: &SetupStream,
        runner: &CollectiveRunner,
        called: Vec<UnixStream>,
        offers: &[InboxOffer],
    ) -> std::result::Result<DirectLinks, NoLink> {
        let (position, mut inboxes, mut sockets) = (called.len(), Vec::new(), Vec::new());
        for (_, socket, descriptor) in self.trade(called, offers.len())? {
            let block = Block::import(descriptor.as_fd(), self.memory.block.bytes)?;
            inboxes.push(MappedBlock::open(block, stream.device)?);
            sockets.push(socket);
        }
        inboxes.insert(position, self.memory);
        let watch =
            PeerWatch::start(runner.kernels.lend_signals().ok_or(NoLink::TooMany)?, sockets)?;
        let team = DirectTeam {
            inboxes: inboxes.iter().map(MappedBlock::address).collect(),
            position,
            signals: watch.signals_address(),
            // More blocks than SMs would only take turns.
            most_blocks: offers.iter().map(|it| it.sms).fold(DIRECT_BLOCKS, u32::min),
        };
        Ok(DirectLinks { team, watch, kernels: runner.kernels.clone(), _inboxes: inboxes })
    }
}

/// A driver may promise peer access and then lose or change what is sent.
fn self_test(
    stream: &SetupStream,
    runner: &CollectiveRunner,
    members: usize,
    position: usize,
) -> Result<bool> {
    let Some(links) = &runner.links else { return Ok(true) };
    let wanted = Vec::from_iter((0..members * SELF_TEST_WORDS).map(digest));
    let (start, bytes) =
        (stream.in_place(Collective::Allgather, 0).output, SELF_TEST_WORDS * size_of::<u64>());
    let input = start + (position * bytes) as u64;
    stream.handle.upload(input, &wanted[position * SELF_TEST_WORDS..][..SELF_TEST_WORDS])?;
    let request = CollectiveRequest { collective: Collective::Allgather, bytes, arithmetic: None };
    runner.run_direct(
        request,
        Buffers { input, ..Buffers::bytes_at(start, bytes) },
        stream.destination(),
    )?;

    let has_ended = stream.wait_within(SELF_TEST_TIMEOUT, None);
    if has_ended != Ok(true) {
        links.watch.abort();
        has_ended.and_then(|_| stream.wait_within(Duration::MAX, None))?;
    }
    let is_sound = has_ended? && stream.handle.download::<u64>(start, wanted.len())? == wanted;
    if !is_sound {
        warn!(
            "what the peers of rank {} write to its GPU does not arrive, so that is left to NCCL; \
             an IOMMU or PCIe ACS can cause it",
            stream.rank
        );
    }
    Ok(is_sound)
}
