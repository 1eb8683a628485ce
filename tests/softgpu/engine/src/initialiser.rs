//! The bytes that a variable's initialiser stands for.

use warpshim_ptx::syntax::{Operand, Type, Variable};

type AddressOf<'a> = &'a dyn Fn(&str) -> Option<u64>;

/// The variable's leading bytes; the rest are zero. `None` if the initialiser is malformed.
pub fn evaluate(variable: &Variable, address_of: AddressOf) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(init) = &variable.init {
        append(&mut bytes, init, variable, 0, address_of)?;
    }
    (bytes.len() as u64 <= variable.bytes()).then_some(bytes)
}

fn append(
    bytes: &mut Vec<u8>,
    init: &Operand,
    variable: &Variable,
    depth: usize,
    address_of: AddressOf,
) -> Option<()> {
    let Operand::Vector(elements) = init else {
        let value = scalar(init, variable.ty, address_of)?;
        bytes.extend(value.to_le_bytes().get(..variable.ty.bytes() as usize)?);
        return Some(());
    };
    let start = bytes.len();
    for element in elements {
        append(bytes, element, variable, depth + 1, address_of)?;
    }
    if depth > 0 {
        // An inner list may be short, like the outer one.
        let elements: u64 = variable.dims.iter().skip(depth).flatten().product();
        let end = start + elements as usize * (variable.ty.bytes() * variable.vector) as usize;
        (bytes.len() <= end).then(|| bytes.resize(end, 0))?;
    }
    Some(())
}

fn scalar(init: &Operand, ty: Type, address_of: AddressOf) -> Option<u64> {
    match init {
        Operand::Name(name) => address_of(name),
        Operand::Offset(name, offset) | Operand::Generic(name, offset) => {
            Some(address_of(name)?.wrapping_add_signed(*offset))
        }
        Operand::Masked(mask, address) => {
            (scalar(address, Type::U64, address_of)? & mask).checked_shr(mask.trailing_zeros())
        }
        _ => literal(init, ty),
    }
}

/// The bits of a number where a value of type `ty` is expected.
pub fn literal(operand: &Operand, ty: Type) -> Option<u64> {
    Some(match (operand, ty) {
        (&Operand::Int(value), Type::F32) => (value as f32).to_bits().into(),
        (&Operand::Int(value), Type::F64) => (value as f64).to_bits(),
        (&Operand::Int(value), Type::Pred) => (value != 0).into(),
        (&Operand::Int(value), _) => value as u64,
        (&Operand::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
        (&Operand::F32(bits), _) => bits.into(),
        (&Operand::F64(bits), Type::F32) => (f64::from_bits(bits) as f32).to_bits().into(),
        (&Operand::F64(bits), _) => bits,
        _ => return None,
    })
}
