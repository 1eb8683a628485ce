//! The parameters of single nodes, in graphs and in executables.

use super::copy::copy_work;
use super::fill::fill_work;
use super::graph::{host, kernel};
use super::*;
use crate::graph::Action;
use crate::state::Driver;
use crate::work::Work;

/// Kernels, copies and fills.
const KINDS_THAT_CAN_BE_DISABLED: u32 = 3;

/// With `executable`, the node itself stays as it is.
fn set(
    executable: Option<Handle>,
    node: Handle,
    action: impl FnOnce(&mut Driver) -> Result<Action>,
) -> Result {
    let mut driver = driver()?;
    let new = action(&mut driver)?;
    let old = match executable {
        Some(executable) => &mut driver.step_of(executable, node)?.action,
        None => &mut driver.node(node)?.action,
    };
    require(old.kind() == new.kind()).map(|()| *old = new)
}

fn copy(driver: &mut Driver, copy: In<Copy3d>) -> Result<Action> {
    copy_work(driver, copy.get()?).map(Action::Work)
}

fn fill(driver: &mut Driver, fill: In<Memset>) -> Result<Action> {
    Ok(Action::Work(fill_work(driver, fill.get()?)?.0))
}

/// Of a kernel node's attributes there is only that one, which no kernel here can act on.
fn device_updatable(driver: &mut Driver, node: Handle, attribute: u32) -> Result<&mut bool> {
    const DEVICE_UPDATABLE_KERNEL_NODE: u32 = 13;
    let node = driver.node(node)?;
    require(matches!(node.action, Action::Work(Work::Kernel(_))))?;
    if attribute != DEVICE_UPDATABLE_KERNEL_NODE {
        return Err(unsupported(format_args!("kernel node attribute {attribute}")));
    }
    Ok(&mut node.is_device_updatable)
}

api! {
    fn cuGraphKernelNodeGetAttribute(node: Handle, attribute: u32, value: Out<i32>) {
        value.set((*device_updatable(&mut driver()?, node, attribute)?).into())
    }

    fn cuGraphKernelNodeSetAttribute(node: Handle, attribute: u32, value: In<i32>) {
        let mut driver = driver()?;
        let is_updatable = device_updatable(&mut driver, node, attribute)?;
        require(value.get()? == 1).map(|()| *is_updatable = true)
    }

    fn cuGraphKernelNodeGetParams_v2(node: Handle, out: Out<KernelNode>) {
        let mut driver = driver()?;
        let Action::Work(Work::Kernel(grid)) = driver.node(node)?.action.clone() else {
            return Err(Status::INVALID_VALUE);
        };
        // An earlier answer stays valid for as long as the node is unchanged.
        let mut list = std::mem::take(&mut driver.nodes[node].argument_list);
        let call = driver.describe_launch(&grid, &mut list)?;
        driver.nodes[node].argument_list = list;
        out.set(KernelNode { call, kernel: 0, context: driver.functions[call.function].context })
    }

    fn cuGraphKernelNodeSetParams_v2(node: Handle, call: In<KernelNode>) {
        set(None, node, |driver| kernel(driver, call.get()?))
    }

    fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, call: In<KernelNode>) {
        set(Some(executable), node, |driver| kernel(driver, call.get()?))
    }

    fn cuGraphMemcpyNodeSetParams(node: Handle, new: In<Copy3d>) {
        set(None, node, |driver| copy(driver, new))
    }

    fn cuGraphExecMemcpyNodeSetParams(executable: Handle, node: Handle, new: In<Copy3d>) {
        set(Some(executable), node, |driver| copy(driver, new))
    }

    fn cuGraphMemsetNodeSetParams(node: Handle, new: In<Memset>) {
        set(None, node, |driver| fill(driver, new))
    }

    fn cuGraphExecMemsetNodeSetParams(executable: Handle, node: Handle, new: In<Memset>) {
        set(Some(executable), node, |driver| fill(driver, new))
    }

    fn cuGraphHostNodeSetParams(node: Handle, call: In<HostCall>) {
        set(None, node, |_| host(call))
    }

    fn cuGraphExecHostNodeSetParams(executable: Handle, node: Handle, call: In<HostCall>) {
        set(Some(executable), node, |_| host(call))
    }

    fn cuGraphNodeSetEnabled(executable: Handle, node: Handle, is_enabled: u32) {
        let mut driver = driver()?;
        let step = driver.step_of(executable, node)?;
        require(step.action.kind() < KINDS_THAT_CAN_BE_DISABLED).map(|()| step.is_enabled = is_enabled != 0)
    }

    fn cuGraphNodeGetEnabled(executable: Handle, node: Handle, is_enabled: Out<u32>) {
        is_enabled.set(driver()?.step_of(executable, node)?.is_enabled.into())
    }
}
