//! What the ranks of a new communicator tell each other.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::{env, fs};

use bytemuck::{Pod, Zeroable};
use warpshim_common::{error, settings};

use crate::driver::{Api, Device, Error, Result, nccl};

pub const DISAGREEMENT: Error = Error { api: Api::ncclCommSplit, status: nccl::INVALID_USAGE };

/// Ranks of different releases must be able to read each other's, so the layout never changes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PeerInfo {
    release: PaddedText,
    setting: PaddedText,
    /// Rank 0's nonce names the clique.
    pub nonce: u64,
    host: u64,
    island: u64,
    has_resources: u32,
    pub is_blocking: u32,
}

/// Text that is padded with NULs.
type PaddedText = [u8; 32];

fn text(words: &str) -> PaddedText {
    let mut text = PaddedText::default();
    text.iter_mut().zip(words.bytes()).for_each(|(slot, byte)| *slot = byte);
    text
}

fn words(text: &PaddedText) -> String {
    String::from_utf8_lossy(text).trim_end_matches('\0').into()
}

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Tells hosts apart as NCCL does.
fn host() -> u64 {
    let files = || {
        ["hostname", "random/boot_id"].map(|name| fs::read(format!("/proc/sys/kernel/{name}")).ok())
    };
    env::var_os("NCCL_HOSTID").map_or_else(|| digest(files()), digest)
}

/// Where a host's GPUs fall into sets of peers, names the one that holds `device`. A rank that sees
/// only peers, or only its own GPU, takes its host for one set.
fn island(device: Device) -> u64 {
    let (near, far): (Vec<_>, Vec<_>) = Device::all().partition(|&other| device.reaches(other));
    let first = near.into_iter().filter_map(|it| it.uuid().ok()).min();
    if far.is_empty() { 0 } else { digest(first) }
}

impl PeerInfo {
    pub fn new(device: Device, has_resources: bool, is_blocking: bool) -> Self {
        Self {
            release: text(env!("CARGO_PKG_VERSION")),
            setting: text(&settings().collectives.to_string()),
            nonce: RandomState::new().hash_one(device.0),
            host: host(),
            island: island(device),
            has_resources: has_resources.into(),
            is_blocking: is_blocking.into(),
        }
    }

    pub fn has_resources(&self) -> bool {
        self.has_resources != 0
    }

    pub fn node(&self) -> (u64, u64) {
        (self.host, self.island)
    }
}

/// Checks that all ranks have this one's release and setting. It fails at every rank or at none.
pub fn compare(infos: &[PeerInfo], rank: usize) -> Result<()> {
    type Field = fn(&PeerInfo) -> &PaddedText;
    let fields: [(&str, Field); 2] = [
        ("warpshim's release", |info| &info.release),
        ("WARPSHIM_COLLECTIVES", |info| &info.setting),
    ];
    for (what, field) in fields {
        let own = field(&infos[rank]);
        if let Some(other) = infos.iter().position(|info| field(info) != own) {
            let (own, theirs) = (words(own), words(field(&infos[other])));
            error!(
                "{what} is {own} at rank {rank} but {theirs} at rank {other}; it must be the same on every rank"
            );
            return Err(DISAGREEMENT);
        }
    }
    Ok(())
}
