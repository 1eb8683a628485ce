//! Every end-to-end suite, in one binary so that it is linked once.

mod harness;
