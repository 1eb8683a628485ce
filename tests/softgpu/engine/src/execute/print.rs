//! `vprintf` and `__assertfail`.

use std::ffi::{CString, c_char, c_int};

use super::interpret::Interpreter;
use super::warp::Path;
use crate::fault::Fault;

enum Argument {
    Int(c_int),
    Long(i64),
    Double(f64),
    Text(CString),
}

/// One lane's packed arguments.
struct Arguments<'a> {
    next: u64,
    taken: i32,
    path: &'a Path,
    lane: usize,
}

impl Interpreter<'_> {
    /// Gives the number of arguments, as CUDA's `printf` does.
    pub fn print(
        &mut self,
        format: u64,
        arguments: u64,
        path: &Path,
        lane: usize,
    ) -> Result<i32, Fault> {
        if format == 0 {
            return Ok(-1);
        }
        let format = self.text(format, path, lane)?;
        let mut arguments = Arguments { next: arguments, taken: 0, path, lane };
        let mut rest = format.as_bytes();
        while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
            let is_prefix = |byte: &&u8| b"-+ #.*0123456789hlzjt".contains(byte);
            let last = percent + 1 + rest[percent + 1..].iter().take_while(is_prefix).count();
            let Some(&conversion) = rest.get(last) else { break };
            let converted = self.convert(&rest[percent + 1..last], conversion, &mut arguments)?;
            self.grid.printed.extend(&rest[..percent]);
            self.grid.printed.extend(converted.as_deref().unwrap_or(&rest[percent..=last]));
            rest = &rest[last + 1..];
        }
        self.grid.printed.extend(rest);
        Ok(arguments.taken)
    }

    pub fn failed_assertion(
        &mut self,
        arguments: [u64; 4],
        path: &Path,
        lane: usize,
    ) -> Result<String, Fault> {
        let [condition, file, line, function] = arguments;
        let mut text =
            |at| self.text(at, path, lane).map(|text| text.to_string_lossy().into_owned());
        let (condition, file, function) = (text(condition)?, text(file)?, text(function)?);
        let thread = self.block.describe_thread(self.grid, self.warp.index, lane);
        Ok(format!("{file}:{}: {function}: {thread} Assertion `{condition}` failed.", line as u32))
    }

    fn text(&mut self, address: u64, path: &Path, lane: usize) -> Result<CString, Fault> {
        let mut bytes = Vec::new();
        while let [byte @ 1..=u8::MAX] =
            self.peek(address.wrapping_add(bytes.len() as u64), path, lane)?
        {
            bytes.push(byte);
        }
        Ok(CString::new(bytes).expect("reading stopped at the first NUL"))
    }

    fn take<const N: usize>(&mut self, arguments: &mut Arguments) -> Result<[u8; N], Fault> {
        let address = arguments.next.wrapping_add(N as u64 - 1) & !(N as u64 - 1);
        (arguments.next, arguments.taken) = (address.wrapping_add(N as u64), arguments.taken + 1);
        self.peek(address, arguments.path, arguments.lane)
    }

    /// `None` for an unknown conversion, which is printed as it stands.
    fn convert(
        &mut self,
        prefix: &[u8],
        conversion: u8,
        arguments: &mut Arguments,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let mut specification = vec![b'%'];
        for &byte in prefix.iter().filter(|byte| !byte.is_ascii_alphabetic()) {
            match byte {
                b'*' => specification
                    .extend(i32::from_le_bytes(self.take(arguments)?).to_string().bytes()),
                _ => specification.push(byte),
            }
        }
        let is_integer = b"diouxX".contains(&conversion);
        let argument = match conversion {
            b'%' => return Ok(Some(vec![b'%'])),
            _ if is_integer && prefix.iter().any(|byte| b"lzjt".contains(byte)) => {
                specification.push(b'l');
                Argument::Long(i64::from_le_bytes(self.take(arguments)?))
            }
            _ if is_integer || conversion == b'c' => {
                specification.extend(prefix.iter().filter(|&&byte| byte == b'h').take(2));
                Argument::Int(i32::from_le_bytes(self.take(arguments)?))
            }
            b'p' => Argument::Long(i64::from_le_bytes(self.take(arguments)?)),
            b's' => Argument::Text(match u64::from_le_bytes(self.take(arguments)?) {
                0 => c"(null)".into(),
                address => self.text(address, arguments.path, arguments.lane)?,
            }),
            _ if b"aAeEfFgG".contains(&conversion) => {
                Argument::Double(f64::from_le_bytes(self.take(arguments)?))
            }
            _ => return Ok(None),
        };
        specification.extend([conversion, 0]);
        Ok(Some(format_like_c(&specification, &argument)))
    }
}

/// `specification` ends in NUL and has one conversion, which suits `argument`.
fn format_like_c(specification: &[u8], argument: &Argument) -> Vec<u8> {
    let write = |buffer: &mut [u8]| {
        let (to, room) = (buffer.as_mut_ptr().cast::<c_char>(), buffer.len());
        let format = specification.as_ptr().cast();
        // SAFETY: `to` has `room` bytes, and the format takes just this one argument.
        let length = unsafe {
            match argument {
                Argument::Int(value) => libc::snprintf(to, room, format, *value),
                Argument::Long(value) => libc::snprintf(to, room, format, *value),
                Argument::Double(value) => libc::snprintf(to, room, format, *value),
                Argument::Text(text) => libc::snprintf(to, room, format, text.as_ptr()),
            }
        };
        length.max(0) as usize
    };
    let mut buffer = vec![0; write(&mut []) + 1];
    let length = write(&mut buffer);
    buffer.truncate(length);
    buffer
}
