//! One file a pass. [`crate::rewrite`] gives their order.

mod check_approximations;
mod check_instructions;
mod check_loops;
mod check_param_pointers;
mod check_sync_points;
mod compute_indices;
mod confirm_floats;
mod drop_read_only_loads;
mod emulate_exits;
mod extract_kernel;
mod flatten_scopes;
mod inline_calls;
mod lay_out_memory;
mod pin_floats;
mod promote_arguments;
mod relocate_symbols;

pub use check_approximations::{check_approximations, has_approximations};
pub use check_instructions::check_instructions;
pub use check_loops::check_loops;
pub use check_param_pointers::check_param_pointers;
pub use check_sync_points::check_sync_points;
pub use compute_indices::compute_indices;
pub use confirm_floats::{Assemble, confirm_floats};
pub use drop_read_only_loads::drop_read_only_loads;
pub use emulate_exits::{Exits, emulate_exits};
pub use extract_kernel::extract_kernel;
pub use inline_calls::inline_calls;
pub use lay_out_memory::lay_out_memory;
pub use pin_floats::{has_loose_floats, pin_floats};
pub use promote_arguments::promote_arguments;
pub use relocate_symbols::relocate_symbols;
