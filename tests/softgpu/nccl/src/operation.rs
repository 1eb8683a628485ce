//! One call that moves data, with its arguments checked.

use softgpu_abi::{Address, Handle};

use crate::arithmetic::{DataType, Operator};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Send,
    Recv,
    Broadcast,
    Reduce,
    AllReduce,
    ReduceScatter,
    AllGather,
    AlltoAll,
    Gather,
    Scatter,
}

/// The factor of a pre-multiplied sum.
#[derive(Clone)]
pub enum Scalar {
    Device(Address),
    Host(Vec<u8>),
}

#[derive(Clone, Copy)]
pub struct Region {
    pub address: Address,
    pub bytes: usize,
}

pub struct Operation {
    pub kind: Kind,
    pub from: Address,
    pub to: Address,
    pub count: usize,
    pub data_type: DataType,
    pub operator: Option<Operator>,
    pub scalar: Option<Scalar>,
    /// The peer of a send or receive.
    pub root: usize,
    pub stream: Handle,
}

impl Operation {
    pub fn is_collective(&self) -> bool {
        !matches!(self.kind, Kind::Send | Kind::Recv)
    }

    /// NCCL queues these behind a group's other collectives.
    pub fn is_made_of_sends(&self) -> bool {
        !self.is_collective() || matches!(self.kind, Kind::AlltoAll | Kind::Gather | Kind::Scatter)
    }

    /// The size of the call's `count` elements.
    pub fn block_bytes(&self) -> usize {
        self.count * self.data_type.bytes()
    }

    /// What a rank reads, then its scalar if that is on the device, then what it writes.
    pub fn regions(&self, rank: usize, ranks: usize) -> [Region; 3] {
        let at_root = usize::from(rank == self.root);
        let (read, written) = match self.kind {
            Kind::Send => (1, 0),
            Kind::Recv => (0, 1),
            Kind::Broadcast => (at_root, 1),
            Kind::Reduce => (1, at_root),
            Kind::AllReduce => (1, 1),
            Kind::ReduceScatter => (ranks, 1),
            Kind::AllGather => (1, ranks),
            Kind::AlltoAll => (ranks, ranks),
            Kind::Gather => (1, at_root * ranks),
            Kind::Scatter => (at_root * ranks, 1),
        };
        let scalar = match self.scalar {
            Some(Scalar::Device(address)) => Region { address, bytes: self.data_type.bytes() },
            _ => Region { address: 0, bytes: 0 },
        };
        let blocks =
            |address, blocks: usize| Region { address, bytes: blocks * self.block_bytes() };
        [blocks(self.from, read), scalar, blocks(self.to, written)]
    }

    /// All that the ranks of an operation must agree on.
    pub fn label(&self) -> String {
        let mut label = match self.is_collective() {
            true => format!("nccl{:?} of ", self.kind),
            false => "a message of ".to_owned(),
        };
        label += &format!("{} {}", self.count, self.data_type.name());
        label.extend(self.scalar.as_ref().map(|_| ", pre-multiplied"));
        label.extend(self.operator.map(|operator| format!(", {operator:?}").to_lowercase()));
        if matches!(self.kind, Kind::Broadcast | Kind::Reduce | Kind::Gather | Kind::Scatter) {
            label += &format!(", root {}", self.root);
        }
        label
    }

    /// This rank's part of the operation, as a report names it.
    pub fn name(&self) -> String {
        match self.is_collective() {
            true => self.label(),
            false => format!("nccl{:?} of {} {}", self.kind, self.count, self.data_type.name()),
        }
    }

    /// How often its data would go round a ring, and how much of it there is.
    pub fn ring_load(&self, ranks: usize) -> (u32, usize) {
        match self.kind {
            Kind::AllReduce => (2, self.block_bytes()),
            Kind::Send | Kind::Recv | Kind::Broadcast | Kind::Reduce => (1, self.block_bytes()),
            _ => (1, self.block_bytes() * ranks),
        }
    }
}
