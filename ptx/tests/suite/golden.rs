//! Each `golden/NAME.ptx` becomes `golden/NAME.body.ptx`. `UPDATE_GOLDEN=1` writes them anew.

use std::{env, fs};

use warpshim_ptx::link;
use warpshim_ptx::syntax::{self, Item};

use crate::fixtures::{MASTER, NEWEST, body, golden_inputs};

#[test]
fn kernels_become_the_bodies_beside_them() {
    let inputs = golden_inputs();
    assert!(!inputs.is_empty());
    for input in inputs {
        let body = body(&fs::read_to_string(&input).unwrap()).unwrap();
        let mut linked = syntax::parse(&link(MASTER, &[&body], NEWEST).unwrap()).unwrap();
        linked.items.retain(|item| !matches!(item, Item::Function(own) if own.is_entry));

        let expected = input.with_extension("body.ptx");
        if env::var_os("UPDATE_GOLDEN").is_some() {
            fs::write(&expected, linked.to_string()).unwrap();
        }
        let differs = format!("{} differs from:\n{linked}", expected.display());
        assert!(fs::read_to_string(&expected).unwrap() == linked.to_string(), "{differs}");
    }
}
