//! The deployment files, in namespaces such as a container engine makes.

mod engine;
mod entry_point;
mod examples;
mod preloaded;
