//! Which container of which Kubernetes pod a process is in.
//!
//! A container cannot learn its pod's name or namespace for sure. But its mounts show the pod's UID and its
//! own name, and the node's list of logs has all four.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};

use crate::row::digest;
use crate::{Area, Part, without_cancellation};

/// A hash of the pod's UID and the container's name. It is zero outside Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct ContainerKey(u64);

impl Part for ContainerKey {
    const AREA: Area = Area::CONTAINER;
}

impl ContainerKey {
    pub fn new(pod_uid: &str, container: &str) -> Self {
        Self(digest(format!("{pod_uid}/{container}").as_bytes()) | 1)
    }

    pub(crate) fn own() -> Self {
        // The roster asks, and so do each GPU's ledger and usage entry.
        static OWN: OnceLock<ContainerKey> = OnceLock::new();
        *OWN.get_or_init(|| {
            let mounts = without_cancellation(|| fs::read("/proc/self/mountinfo"));
            Self::in_mounts(&String::from_utf8_lossy(&mounts.unwrap_or_default()))
        })
    }

    /// The kubelet gives each container a file for its last words, `pods/UID/containers/NAME/ID`.
    fn in_mounts(mounts: &str) -> Self {
        let of_source = |source: &str| {
            let parts = Path::new(source).iter().rev().filter_map(|it| it.to_str());
            match Vec::from_iter(parts)[..] {
                [_, name, "containers", uid, "pods", ..] => Some(Self::new(uid, name)),
                _ => None,
            }
        };
        mounts.lines().find_map(|line| of_source(line.split(' ').nth(3)?)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_found_wherever_the_kubelets_directory_is() {
        let mounts = |root: &str| {
            format!(
                "7 1 8:1 {root}/pods/0a-1b/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n\
                 8 1 8:1 {root}/pods/0a-1b/containers/app/5c3e /dev/termination-log rw - ext4 /dev/sda1 rw\n"
            )
        };
        for root in ["/var/lib/kubelet", "", "/my\\040disk/pods"] {
            assert_eq!(ContainerKey::in_mounts(&mounts(root)), ContainerKey::new("0a-1b", "app"));
        }
        let of_docker =
            "9 1 8:1 /var/lib/docker/containers/5c3e/hosts /etc/hosts rw - ext4 /dev/sda1 rw";
        assert_eq!(ContainerKey::in_mounts(of_docker), ContainerKey::default());
    }
}
