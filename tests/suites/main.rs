//! Every end-to-end suite, in one binary so that it is linked once.

mod harness;
mod programs;
mod random_calls;
mod samples;
