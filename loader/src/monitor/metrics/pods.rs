//! The names of a Kubernetes node's containers, from the kubelet's links to their logs.
//!
//! A link's target is enough, so the logs themselves need not be within reach.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use warpshim_ledger::pod::ContainerKey;

use super::AFTERLIFE;

const LINKS: &str = "/var/log/containers";

pub struct Container {
    pub namespace: String,
    pub pod: String,
    pub name: String,
}

/// A deleted pod is remembered for as long as its jobs' last figures are shown.
#[derive(Default)]
pub struct Containers(HashMap<ContainerKey, (Container, Instant)>);

impl Containers {
    pub fn refresh(&mut self) {
        let links = fs::read_dir(LINKS).into_iter().flatten().flatten();
        let found = links.filter_map(|link| of_log(&fs::read_link(link.path()).ok()?));
        self.0.extend(found.map(|(key, container)| (key, (container, Instant::now()))));
        self.0.retain(|_, (_, seen)| seen.elapsed() < Duration::from_secs(2 * AFTERLIFE));
    }

    pub fn get(&self, key: ContainerKey) -> Option<&Container> {
        self.0.get(&key).map(|(container, _)| container)
    }
}

/// The path ends in `NAMESPACE_POD_UID/CONTAINER/0.log`, and no name can hold an underscore.
fn of_log(log: &Path) -> Option<(ContainerKey, Container)> {
    let mut directories = log.iter().rev().skip(1).map(|it| it.to_str());
    let (name, pod) = (directories.next()??, directories.next()??);
    let [namespace, pod, uid] = Vec::from_iter(pod.split('_')).try_into().ok()?;
    let container = Container { namespace: namespace.into(), pod: pod.into(), name: name.into() };
    Some((ContainerKey::new(uid, name), container))
}
