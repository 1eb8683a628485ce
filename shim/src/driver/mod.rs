//! The real libraries' functions.

mod api;
mod generated_table;
pub mod linker;

pub use api::{Api, Library, family_of};
pub use generated_table::TABLE_VERSION;
pub(crate) use generated_table::api_table;
