//! Keeps the node's policy the same as a file of the plugin's pod, which the kubelet updates from a ConfigMap.
//!
//! Replacing the pod would do too, but a pod that asks for our resource meanwhile is refused for good.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use warpshim_ledger::node_policy;

use crate::install;
use crate::monitor::survey::policy_problem;
use crate::terminal::complain;

/// A bad one is put in place too, so that `status` and the metrics show it while the last good one holds.
pub fn copy(source: &Path, meeting: &Path) -> Result<()> {
    let text = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    let path = meeting.join(node_policy::FILE_NAME);
    let has_changed = install::update(&path, &text, install::READABLE)
        .with_context(|| format!("cannot write {}", path.display()))?;
    if has_changed {
        policy_problem(meeting).inspect(|problem| complain(&anyhow!("{problem}")));
    }
    Ok(())
}
