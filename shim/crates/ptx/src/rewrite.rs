//! The order of the passes.

use crate::analysis::{
    Addresses, Analysis, Footprint, Fusion, LockStep, communicates, loads_global,
};
use crate::body::{Body, target_of};
use crate::image::Options;
use crate::ineligible::{Ineligible, Result, SplitResult};
use crate::kernel::Kernel;
use crate::passes::*;
use crate::piece::{self, Piece};
use crate::slice::Slice;
use crate::syntax::{Module, Space, Version};

/// What a kernel is rewritten for.
#[derive(Clone, Copy, Debug)]
pub struct TargetGpu {
    /// 90 for compute capability 9.0.
    pub sm: u32,
    /// The highest version that the driver's compiler takes.
    pub newest_ptx: Version,
}

/// Turns a kernel into a body that gives the same bits, or says why that cannot be promised.
///
/// `assemble` is the driver's compiler. It is called only if nothing else is in the way, and the
/// kernel's floats or its PTX need confirming.
pub fn rewrite(
    module: &Module,
    kernel: &str,
    options: &Options,
    gpu: TargetGpu,
    assemble: Assemble,
) -> Result<Body> {
    let lower = |kernel: &Kernel| lower(kernel, gpu.sm);
    with_fixed_contraction(&extract_kernel(module, kernel)?, options, gpu, assemble, lower)
}

/// Turns a kernel into a piece that gives the same bits on any GPU of the same architecture, or says
/// why that cannot be promised. The arguments are those of [`rewrite`].
pub fn split(
    module: &Module,
    kernel: &str,
    options: &Options,
    gpu: TargetGpu,
    assemble: Assemble,
) -> SplitResult<Piece> {
    let lower = |kernel: &Kernel| lower_to_piece(kernel, options, gpu.newest_ptx);
    with_fixed_contraction(&extract_kernel(module, kernel)?, options, gpu, assemble, lower)
}

/// Turns a kernel into a slice that gives the same bits, or says why that cannot be promised. The arguments
/// are those of [`rewrite`].
pub fn slice(
    module: &Module,
    kernel: &str,
    options: &Options,
    gpu: TargetGpu,
    assemble: Assemble,
) -> Result<Slice> {
    let lower = |kernel: &Kernel| lower_to_slice(kernel, options, gpu.newest_ptx);
    with_fixed_contraction(&extract_kernel(module, kernel)?, options, gpu, assemble, lower)
}

fn with_fixed_contraction<T, E: From<Ineligible>>(
    kernel: &Kernel,
    options: &Options,
    gpu: TargetGpu,
    assemble: Assemble,
    lower: impl Fn(&Kernel) -> std::result::Result<T, E>,
) -> std::result::Result<T, E> {
    let unfused = lower(&fix_contraction(kernel, Fusion::Never)?)?;
    match confirm_floats(kernel, options, gpu, assemble)? {
        Fusion::Never => Ok(unfused),
        fusion => lower(&fix_contraction(kernel, fusion)?),
    }
}

fn lower(kernel: &Kernel, sm: u32) -> Result<Body> {
    let mut code = inline_calls(kernel)?;
    promote_arguments(&mut code)?;
    number_functions(&mut code, kernel)?;

    check_instructions(kernel, &code)?;
    let analysis = Analysis::of(&code)?;
    check_sync_points(&analysis)?;
    check_loops(&analysis)?;
    check_param_pointers(&analysis)?;
    check_approximations(kernel, &analysis)?;
    check_active_masks(&analysis)?;
    let lock_step = LockStep::of(&analysis)?;
    let exits = Exits::of(&analysis, &lock_step);
    let communicates = code.instructions().any(communicates);
    let only_stores = !code.instructions().any(loads_global);
    let reads_textures = code.instructions().any(may_read_array);
    let may_take_long = analysis.flow.branches_backwards()
        || code.instructions().any(|it| it.opcode == "nanosleep");

    let layout = lay_out_memory(kernel, &code)?;
    let required_threads = kernel.dimensions("reqntid");
    mark_meetings(&mut code, &lock_step);
    let shared_allocation = guard_accesses(&mut code, kernel, sm)?;
    relocate_symbols(&mut code, kernel, &layout)?;
    drop_read_only_loads(&mut code);
    emulate_exits(&mut code, exits)?;
    compute_indices(&mut code, required_threads)?;

    let max_dimensions = kernel.dimensions("maxntid");
    Ok(Body {
        params: layout.params,
        param_bytes: layout.param_bytes,
        variables: layout.variables,
        variables_offset: layout.variables_offset,
        uses_shared: layout.uses_shared,
        uses_dynamic_shared: layout.uses_dynamic_shared,
        static_shared_bytes: layout.static_shared_bytes,
        dynamic_shared_offset: layout.dynamic_shared_offset,
        shared_allocation,
        uses_barrier: exits.has_barriers,
        communicates,
        only_stores,
        reads_textures,
        may_take_long,
        max_threads: max_dimensions.map(|sizes| sizes.into_iter().fold(1, u32::saturating_mul)),
        required_threads,
        local_bytes: layout.local_bytes,
        code,
        tables: layout.tables,
        version: kernel.original.version,
        target: target_of(&kernel.original),
    })
}

fn lower_to_piece(kernel: &Kernel, options: &Options, newest: Version) -> SplitResult<Piece> {
    let mut code = inline_calls(kernel)?;
    promote_arguments(&mut code)?;

    check_piece_instructions(kernel, &code)?;
    let analysis = Analysis::of(&code)?;
    let layout = lay_out_params(kernel)?;
    let addresses = Addresses::of(kernel, &analysis, &layout.params);
    check_blocks_are_independent(&code, &addresses)?;
    let pointers = find_pointers(&addresses)?;
    let (variables, mirrors) = mirror_variables(kernel, &code, &addresses)?;
    check_approximations(kernel, &analysis)?;
    let footprint = Footprint::of(kernel, &analysis, &addresses, &layout.params);

    let entry = offset_blocks(kernel.entry(), code)?;
    let entries = [entry].into_iter().chain(piece::flag_kernels()?);
    Ok(Piece {
        max_registers: register_limit(kernel, options),
        ptx: piece::module(&kernel.original, newest, variables, entries).to_string(),
        params: layout.params,
        param_bytes: layout.param_bytes,
        pointers,
        mirrors,
        footprint,
    })
}

fn lower_to_slice(kernel: &Kernel, options: &Options, newest: Version) -> Result<Slice> {
    let mut code = inline_calls(kernel)?;
    promote_arguments(&mut code)?;

    check_piece_instructions(kernel, &code)?;
    check_space_queries(&code)?;
    let analysis = Analysis::of(&code)?;
    check_loops_are_independent(&analysis)?;
    check_approximations(kernel, &analysis)?;

    let layout = lay_out_arguments(kernel, &code)?;
    let entry = offset_blocks(&pass_variables(&mut code, kernel, &layout)?, code)?;
    let shared = kernel.variables().filter(|it| it.space == Space::Shared).cloned();
    Ok(Slice {
        max_registers: register_limit(kernel, options),
        ptx: piece::module(&kernel.original, newest, shared.chain(layout.tables), [entry])
            .to_string(),
        params: layout.params,
        param_bytes: layout.param_bytes,
        variables: layout.variables,
    })
}

/// `-maxrregcount` yields to what an entry says itself.
fn register_limit(kernel: &Kernel, options: &Options) -> Option<u32> {
    options.max_registers.filter(|_| kernel.entry().attributes.is_empty())
}
