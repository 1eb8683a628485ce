//! Replaces `%tid`, `%ntid`, `%ctaid` and `%nctaid` with what the task says.

use std::collections::HashSet;
use std::mem::offset_of;

use warpshim_kernels::TaskHeader;

use crate::body::{BLOCK, TASK, THREAD};
use crate::code::{Code, ptx};
use crate::ineligible::Result;
use crate::names::MARK;
use crate::syntax::{Statement, Type};

const AXES: [&str; 3] = ["x", "y", "z"];

/// Threads in a block, or blocks in a grid.
struct Level {
    index: &'static str,
    size: &'static str,
    /// The register with the linear index.
    linear: &'static str,
    /// Where the task has the three sizes and their product.
    offset: usize,
}

const THREADS: Level =
    Level { index: "tid", size: "ntid", linear: THREAD, offset: offset_of!(TaskHeader, block_dim) };
const BLOCKS: Level = Level {
    index: "ctaid",
    size: "nctaid",
    linear: BLOCK,
    offset: offset_of!(TaskHeader, grid_dim),
};

// One vector load fetches a level.
const _: () = assert!(THREADS.offset.is_multiple_of(16) && BLOCKS.offset.is_multiple_of(16));
const _: () = assert!(offset_of!(TaskHeader, threads_per_block) == THREADS.offset + 12);
const _: () = assert!(offset_of!(TaskHeader, blocks) == BLOCKS.offset + 12);

pub fn is_index(name: &str) -> bool {
    let Some((register, axis)) = name.strip_prefix('%').and_then(|name| name.split_once('.'))
    else {
        return false;
    };
    [THREADS.index, THREADS.size, BLOCKS.index, BLOCKS.size].contains(&register)
        && AXES.contains(&axis)
}

fn stand_in(register: &str, axis: &str) -> String {
    format!("%{MARK}{register}_{axis}")
}

pub fn compute_indices(code: &mut Code, required_threads: Option<[u32; 3]>) -> Result<()> {
    let mut used = HashSet::new();
    for instruction in code.instructions_mut().filter(|own| own.names().any(is_index)) {
        // Only special registers may be moved at half their width.
        if instruction.opcode == "mov" && instruction.ty().map(Type::bytes) == Some(2) {
            "cvt".clone_into(&mut instruction.opcode);
            instruction.modifiers = vec!["u16".to_owned(), "u32".to_owned()];
        }
        for operand in &mut instruction.operands {
            operand.rename(&mut |name| {
                if let (true, Some((register, axis))) = (is_index(name), name[1..].split_once('.'))
                {
                    *name = stand_in(register, axis);
                    used.insert(name.clone());
                }
            });
        }
    }
    code.prepend(BLOCKS.compute(&used, None)?);
    code.prepend(THREADS.compute(&used, required_threads)?);
    Ok(())
}

impl Level {
    fn compute(
        &self,
        used: &HashSet<String>,
        known_sizes: Option<[u32; 3]>,
    ) -> Result<Vec<Statement>> {
        let Self { index, size, linear, offset } = self;
        let [indices, sizes] =
            [index, size].map(|register| AXES.map(|axis| stand_in(register, axis)));
        let uses = |names: &[String]| names.iter().any(|name| used.contains(name));
        let ([x, y, z], [nx, ny, nz]) = (&indices, &sizes);
        let [all, flat, done] = ["all", "flat", "done"].map(|what| stand_in(index, what));
        let done = &done[1..];

        let mut code = match known_sizes {
            _ if !uses(&indices) && !uses(&sizes) => return Ok(Vec::new()),
            // The assembler folds these natively too, also into approximate instructions.
            Some([a, b, c]) => ptx!(
                "mov.u32 {nx}, {a}; mov.u32 {ny}, {b}; mov.u32 {nz}, {c}; mov.u32 {all}, {};",
                a.wrapping_mul(b).wrapping_mul(c)
            ),
            None => ptx!("ld.shared.v4.u32 {{{nx}, {ny}, {nz}, {all}}}, [{TASK}+{offset}];"),
        };
        code.extend(ptx!(".reg .b32 {nx}, {ny}, {nz}, {all};"));
        if !uses(&indices) {
            return Ok(code);
        }
        // Each division is skipped when the sizes that are left are 1.
        code.extend(ptx!(
            ".reg .b32 {x}, {y}, {z};
             .reg .pred {flat};
             mov.u32 {x}, {linear};
             mov.u32 {y}, 0;
             mov.u32 {z}, 0;
             setp.eq.u32 {flat}, {nx}, {all};
             @{flat} bra.uni {done};
             div.u32 {y}, {linear}, {nx};
             mul.lo.u32 {x}, {y}, {nx};
             sub.u32 {x}, {linear}, {x};"
        ));
        if uses(&indices[1..]) {
            code.extend(ptx!(
                "setp.eq.u32 {flat}, {nz}, 1;
                 @{flat} bra.uni {done};
                 div.u32 {z}, {y}, {ny};
                 mul.lo.u32 {all}, {z}, {ny};
                 sub.u32 {y}, {y}, {all};"
            ));
        }
        code.extend(ptx!("{done}:"));
        Ok(code)
    }
}
