//! The functions and shared variables that a kernel can reach.

use std::collections::HashMap;

use warpshim_ptx::syntax::{Function, Instruction, Item, Linkage, Operand, Space, Variable};

use super::body::{Body, Layout, Symbol, visit_names};
use crate::limits::RESERVED_SHARED;
use crate::module::Placed;

pub struct Reach<'a> {
    pub program: &'a Placed,
    /// Each with its position among the module's items. The kernel is the first.
    pub bodies: Vec<(usize, Body<'a>)>,
    /// From positions among the items to positions in `bodies`.
    pub functions: HashMap<usize, usize>,
    /// By declaration, since functions may use one name for different variables.
    shared: HashMap<*const Variable, u32>,
    pub static_shared: Layout,
    dynamic_align: u32,
}

impl<'a> Reach<'a> {
    pub fn new(program: &'a Placed, item: usize, kernel: &'a Function) -> Self {
        let mut reach = Self {
            program,
            bodies: vec![(item, Body::new(kernel))],
            functions: HashMap::new(),
            shared: HashMap::new(),
            static_shared: Layout { end: RESERVED_SHARED },
            dynamic_align: 16,
        };
        let mut next = 0;
        while let Some((_, body)) = reach.bodies.get(next) {
            for (instruction, scope) in body.instructions.clone() {
                reach.follow(instruction, next, scope);
            }
            next += 1;
        }
        reach
    }

    pub fn dynamic_shared_start(&self) -> u32 {
        { self.static_shared }.place(0, self.dynamic_align)
    }

    pub fn shared_address(&self, variable: &Variable) -> u32 {
        let address = self.shared.get(&std::ptr::from_ref(variable));
        address.copied().unwrap_or_else(|| self.dynamic_shared_start())
    }

    fn follow(&mut self, instruction: &'a Instruction, body: usize, scope: usize) {
        let module = &self.program.module;
        let is_call = instruction.opcode == "call";
        for operand in &instruction.operands {
            let is_callee = is_call && matches!(operand, Operand::Name(_));
            visit_names(operand, &mut |name| match self.bodies[body].1.find(name, scope) {
                Some((Symbol::Shared(variable), _)) => self.add_shared(variable),
                // A pointer may have come from anywhere.
                Some((Symbol::Register(_), _)) if is_callee => {
                    (0..module.syntax.items.len()).for_each(|item| self.add_function(item));
                }
                Some(_) => {}
                None => match module.item(name) {
                    Some((_, Item::Variable(variable))) => self.add_shared(variable),
                    Some((item, _)) if is_callee => self.add_function(item),
                    _ => {}
                },
            });
        }
    }

    fn add_function(&mut self, item: usize) {
        if let Item::Function(function) = &self.program.module.syntax.items[item]
            && function.body.is_some()
            && !function.is_entry
        {
            self.functions.entry(item).or_insert_with(|| {
                self.bodies.push((item, Body::new(function)));
                self.bodies.len() - 1
            });
        }
    }

    fn add_shared(&mut self, variable: &Variable) {
        if variable.space != Space::Shared {
            return;
        }
        let align = variable.alignment();
        if variable.linkage == Some(Linkage::Extern) {
            self.dynamic_align = self.dynamic_align.max(align);
        } else {
            let place = || self.static_shared.place(variable.bytes(), align);
            self.shared.entry(variable).or_insert_with(place);
        }
    }
}
