//! Calls and returns.

use super::interpret::Interpreter;
use super::storage::{Frame, Storage};
use super::warp::Path;
use crate::code::{Action, Call, Callee, Slot, window};
use crate::fault::{Fault, FaultKind};
use crate::registers::{LANES, Mask, Row, Source, WideRow, blend, each};

impl Storage {
    fn word(&mut self, frame: &Frame, slot: Slot, word: usize) -> Row {
        match slot {
            Slot::Value(source) if word == 0 => self.window(frame).read(source),
            Slot::Value(source) => self.window(frame).read_high(source),
            Slot::Local { first_word, words } if word < words => {
                self.local[frame.local_start as usize / 4 + first_word + word]
            }
            Slot::Local { .. } => [0; LANES],
        }
    }

    /// Fills `slot` with the words that `word` gives.
    fn fill(
        &mut self,
        frame: &Frame,
        slot: Slot,
        lanes: Mask,
        word: impl Fn(&mut Self, usize) -> Row,
    ) {
        match slot {
            Slot::Value(Source::Register(target)) => {
                let (low, high) = (word(self, 0), word(self, 1));
                self.window(frame).write(target, &low, lanes);
                self.window(frame).write_high(target, &high, lanes);
            }
            Slot::Value(_) => {}
            Slot::Local { first_word, words } => {
                for index in 0..words {
                    let row = word(self, index);
                    blend(
                        &mut self.local[frame.local_start as usize / 4 + first_word + index],
                        &row,
                        lanes,
                    );
                }
            }
        }
    }

    fn pass(&mut self, from: (&Frame, &[Slot]), to: (&Frame, &[Slot]), lanes: Mask) {
        for (&source, &target) in from.1.iter().zip(to.1) {
            self.fill(to.0, target, lanes, |storage, word| storage.word(from.0, source, word));
        }
    }
}

impl Interpreter<'_> {
    pub fn call(&mut self, call: &Call, path: &mut Path) -> Result<(), Fault> {
        let index = match call.callee {
            Callee::Function(index) => index,
            Callee::Pointer(pointer) => {
                let address = self.agree_on(pointer, path);
                let mut functions = self.code.functions.iter();
                let index = functions
                    .position(|function| window::FUNCTIONS + function.item as u64 == address);
                let missing =
                    || FaultKind::IllegalAddress.because(format!("no function at {address:#x}"));
                index.filter(|&index| index > 0).ok_or_else(missing)?
            }
            Callee::Print => return self.call_print(call, path),
            Callee::FailAssertion => {
                let lane = path.lanes.trailing_zeros() as usize;
                let arguments = [0, 1, 2, 3].map(|index| self.argument(call, index, path)[lane]);
                return Err(
                    FaultKind::Assert.because(self.failed_assertion(arguments, path, lane)?)
                );
            }
        };
        let function = &self.code.functions[index];
        let frame = Frame::new(self.code, index, Some((path.pc, path.frame.clone())))?;
        let storage = &mut self.warp.storage;
        storage.reserve(&frame, self.code, &mut self.machine.random);
        storage.pass((&path.frame, &call.arguments), (&frame, &function.parameters), path.lanes);
        (path.frame, path.pc) = (frame, function.start);
        Ok(())
    }

    pub fn return_to_caller(&mut self, path: &mut Path) {
        let (pc, caller) = path.frame.caller.clone().expect("a kernel exits instead of returning");
        if let Action::Call(call) = &self.code.ops[pc].action {
            let results = &self.code.functions[path.frame.function].results;
            self.warp.storage.pass((&path.frame, results), (&caller, &call.results), path.lanes);
        }
        (path.frame, path.pc) = (caller, pc + 1);
    }

    fn argument(&mut self, call: &Call, index: usize, path: &Path) -> WideRow {
        let slot = call.arguments[index];
        let [low, high] = [0, 1].map(|word| self.warp.storage.word(&path.frame, slot, word));
        std::array::from_fn(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
    }

    fn call_print(&mut self, call: &Call, path: &mut Path) -> Result<(), Fault> {
        let [formats, arguments] = [0, 1].map(|index| self.argument(call, index, path));
        let mut results = [0; LANES];
        for lane in each(path.lanes) {
            results[lane] = self.print(formats[lane], arguments[lane], path, lane)? as u32;
        }
        for &slot in &call.results {
            self.warp.storage.fill(&path.frame, slot, path.lanes, |_, _| results);
        }
        path.pc += 1;
        Ok(())
    }
}
