//! The checks that a launch must pass.

use std::sync::Arc;

use softgpu_abi::{Arguments, Dim3, Handle, KernelCall, Result, Status, require, unsupported};
use softgpu_engine::limits::{BLOCKS_PER_CLUSTER, clusters_per_device};

use super::Facts;
use crate::context::Context;
use crate::device::sm_count;
use crate::state::Driver;
use crate::work::{Grid, Work};

// The keys of `extra`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// Which of a launch's blocks are resident together.
#[derive(Clone, Copy, Default)]
pub struct Grouping {
    pub cooperative: bool,
    pub cluster: Option<Dim3>,
}

impl Grouping {
    /// How many of the grid's clusters an empty device holds, if an SM holds `blocks`.
    pub fn resident_clusters(self, grid: Dim3, blocks: u32) -> Result<u32> {
        let shape = self.cluster.unwrap_or(Dim3 { x: 1, y: 1, z: 1 });
        let divides = grid.axes().into_iter().zip(shape.axes()).all(|(a, b)| a.is_multiple_of(b));
        if !divides || !(1..=BLOCKS_PER_CLUSTER.into()).contains(&shape.volume()) {
            return Err(Status::INVALID_CLUSTER_SIZE);
        }
        Ok(clusters_per_device(sm_count(), blocks, shape.volume() as u32))
    }
}

fn from_buffer(facts: &Facts, extra: Arguments) -> Result<Vec<u8>> {
    let (mut buffer, mut size) = (None, None);
    for index in (0..).step_by(2) {
        match extra.at(index)?.address() {
            END => break,
            BUFFER_POINTER => buffer = Some(extra.at(index + 1)?),
            BUFFER_SIZE => size = Some(extra.at(index + 1)?.cast::<usize>().get()?),
            _ => return Err(Status::INVALID_VALUE),
        }
    }
    let (needed, size) = (facts.parameter_bytes(), size.unwrap_or(0));
    require(size >= needed)?;
    // A struct of the parameters may end in padding, but no more than that.
    if size > needed.next_multiple_of(16) {
        return Err(Status::LAUNCH_OUT_OF_RESOURCES);
    }
    Ok(buffer.unwrap_or_default().slice(needed)?.to_vec())
}

fn parameters(facts: &Facts, call: &KernelCall) -> Result<Vec<u8>> {
    if !call.extra.is_null() {
        require(call.arguments.is_null())?;
        return from_buffer(facts, call.extra);
    }
    let mut bytes = vec![0; facts.parameter_bytes()];
    for (index, parameter) in facts.parameters.iter().enumerate() {
        let place = bytes.get_mut(parameter.clone()).ok_or(Status::INVALID_IMAGE)?;
        place.copy_from_slice(call.arguments.at(index)?.slice(parameter.len())?);
    }
    Ok(bytes)
}

impl Driver {
    /// The launch as a call. Its parameters lie in `grid`, and the list that leads to them in `list`.
    pub fn describe_launch(&self, grid: &Grid, list: &mut Vec<usize>) -> Result<KernelCall> {
        let (start, facts) = (
            grid.parameters.as_ptr().expose_provenance(),
            &self.functions.get(grid.function)?.facts,
        );
        list.clear();
        if grid.was_packed {
            list.extend([BUFFER_POINTER, start, BUFFER_SIZE, 0, END, grid.parameters.len()]);
            list[3] = list[5..].as_ptr().expose_provenance();
        } else {
            list.extend(facts.parameters.iter().map(|it| start + it.start));
        }
        let [arguments, extra] = [!grid.was_packed, grid.was_packed].map(|is_used| {
            if is_used { Arguments::to(list.as_ptr().cast()) } else { Arguments::default() }
        });
        let Grid { function, grid, block, dynamic_shared: shared_bytes, .. } = *grid;
        Ok(KernelCall { function, grid, block, shared_bytes, arguments, extra })
    }

    /// Loads the kernel if need be, checks the launch and copies its parameters.
    pub fn check_launch(
        &mut self,
        call: &KernelCall,
        context: Handle,
        grouping: Grouping,
    ) -> Result<Work> {
        let handle = self.function(call.function, context)?;
        let function = &self.functions[handle];
        if function.context != context {
            return Err(Status::INVALID_HANDLE);
        }
        let (facts, settings) = (&function.facts, self.settings(function));
        let KernelCall { grid, block, shared_bytes: dynamic_shared, .. } = *call;
        require(grid.is_valid_grid() && block.is_valid_block())?;
        let threads = block.volume() as u32;
        require(threads <= facts.thread_bound)?;
        require(facts.required_threads.is_none_or(|required| required == block.axes()))?;
        require(dynamic_shared <= facts.max_dynamic_shared(settings))?;
        if threads > facts.max_threads() {
            return Err(Status::LAUNCH_OUT_OF_RESOURCES);
        }
        let Grouping { cooperative, cluster } = grouping;
        let blocks = facts.blocks_per_sm(settings, threads, dynamic_shared as usize);
        let resident = u64::from(grouping.resident_clusters(grid, blocks)?);
        if cluster.is_some() && resident == 0 {
            return Err(Status::INVALID_CLUSTER_SIZE);
        }
        if cooperative && grid.volume() > resident * cluster.map_or(1, Dim3::volume) {
            return Err(Status::COOPERATIVE_LAUNCH_TOO_LARGE);
        }
        let parameters = parameters(facts, call)?;
        let cannot_run = |why| unsupported(format_args!("launching {:?}, {why},", facts.name));
        let kernel = function.entry.as_ref().map_err(cannot_run)?.clone();
        let Context { space, engine, .. } = &self.contexts[context];
        Ok(Work::Kernel(Arc::new(Grid {
            function: handle,
            was_packed: !call.extra.is_null(),
            kernel,
            space: space.clone(),
            engine: engine.clone().ok_or(Status::CONTEXT_IS_DESTROYED)?,
            grid,
            block,
            dynamic_shared,
            registers: facts.registers,
            parameters,
            cooperative,
            cluster,
        })))
    }
}
