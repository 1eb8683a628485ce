//! Each `golden/NAME.ptx` becomes `golden/NAME.body.ptx`, each `pieces/NAME.ptx` becomes
//! `pieces/NAME.piece.ptx`, and likewise for `slices`. `UPDATE_GOLDEN=1` writes them anew.

use std::path::Path;
use std::{env, fs};

use warpshim_ptx::link;
use warpshim_ptx::syntax::{self, Item, Module};

use crate::fixtures::{MASTER, NEWEST, body, golden_inputs, inputs_in, piece, slice};

#[test]
fn kernels_become_the_bodies_beside_them() {
    let inputs = golden_inputs();
    assert!(!inputs.is_empty());
    for input in inputs {
        let body = body(&fs::read_to_string(&input).unwrap()).unwrap();
        let mut linked = syntax::parse(&link(MASTER, &[&body], NEWEST).unwrap()).unwrap();
        linked.items.retain(|item| !matches!(item, Item::Function(own) if own.is_entry));
        assert_is_golden(&linked, &input.with_extension("body.ptx"));
    }
}

#[test]
fn kernels_become_the_pieces_beside_them() {
    let inputs = inputs_in("pieces");
    assert!(!inputs.is_empty());
    for input in inputs {
        let piece = piece(&fs::read_to_string(&input).unwrap()).unwrap();
        let mut module = syntax::parse(&piece.ptx).unwrap();
        module.items.retain(|item| !matches!(item, Item::Function(own) if own.name != "kernel"));
        assert_is_golden(&module, &input.with_extension("piece.ptx"));
    }
}

#[test]
fn kernels_become_the_slices_beside_them() {
    let inputs = inputs_in("slices");
    assert!(!inputs.is_empty());
    for input in inputs {
        let slice = slice(&fs::read_to_string(&input).unwrap()).unwrap();
        assert_is_golden(&syntax::parse(&slice.ptx).unwrap(), &input.with_extension("slice.ptx"));
    }
}

fn assert_is_golden(module: &Module, expected: &Path) {
    if env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(expected, module.to_string()).unwrap();
    }
    let differs = format!("{} differs from:\n{module}", expected.display());
    assert!(fs::read_to_string(expected).unwrap() == module.to_string(), "{differs}");
}
