//! One file a pass. [`crate::rewrite`] gives their order.

mod bind_shared_address;
mod check_active_masks;
mod check_approximations;
mod check_blocks_are_independent;
mod check_instructions;
mod check_loops;
mod check_param_pointers;
mod check_piece_instructions;
mod check_sync_points;
mod compute_indices;
mod confirm_floats;
mod drop_read_only_loads;
mod emulate_exits;
mod extract_kernel;
mod find_pointers;
mod fix_contraction;
mod flatten_scopes;
mod guard_accesses;
mod inline_calls;
mod lay_out_memory;
mod mark_meetings;
mod meet_lanes;
mod merge_locals;
mod mirror_variables;
mod number_functions;
mod offset_blocks;
mod promote_arguments;
mod relocate_symbols;

pub use check_active_masks::check_active_masks;
pub use check_approximations::check_approximations;
pub use check_blocks_are_independent::check_blocks_are_independent;
pub use check_instructions::{
    check_instructions, check_is_self_contained, check_space_queries, may_read_array,
};
pub use check_loops::{check_loops, check_loops_are_independent};
pub use check_param_pointers::check_param_pointers;
pub use check_piece_instructions::check_piece_instructions;
pub use check_sync_points::check_sync_points;
pub use compute_indices::compute_indices;
pub use confirm_floats::{Assemble, confirm_floats};
pub use drop_read_only_loads::drop_read_only_loads;
pub use emulate_exits::{Exits, emulate_exits};
pub use extract_kernel::extract_kernel;
pub use find_pointers::find_pointers;
pub use fix_contraction::fix_contraction;
pub use guard_accesses::guard_accesses;
pub use inline_calls::inline_calls;
pub use lay_out_memory::{lay_out_arguments, lay_out_memory, lay_out_params};
pub use mark_meetings::mark_meetings;
pub use mirror_variables::mirror_variables;
pub use number_functions::number_functions;
pub use offset_blocks::offset_blocks;
pub use promote_arguments::promote_arguments;
pub use relocate_symbols::{pass_variables, relocate_symbols};
