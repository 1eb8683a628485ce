//! `cudaDeviceProp`, gathered from the driver's attributes.

use std::ops::RangeInclusive;

use super::*;

enum Field {
    /// `int`s, from consecutive `CUdevice_attribute`s.
    Ints(RangeInclusive<u32>),
    /// A `size_t`.
    Size(u32),
}

use Field::{Ints, Size};

const fn int(attribute: u32) -> Field {
    Ints(attribute..=attribute)
}

const STRUCT_BYTES: usize = 1008;
const NAME_BYTES: usize = 256;
const TOTAL_MEMORY_OFFSET: usize = 288;

/// The fields after `totalGlobalMem`, in order. A test holds one of each run against its attribute.
#[rustfmt::skip]
const FIELDS: &[Field] = &[
    // From sharedMemPerBlock.
    Size(8), int(12), int(10), Size(11), Ints(1..=7), Size(9), Ints(75..=76), Size(14), Size(51),
    int(16), Ints(18..=19),
    // From maxTexture1D.
    int(21), int(77), Ints(22..=23), Ints(73..=74), Ints(70..=72), Ints(45..=46), Ints(24..=26),
    Ints(47..=49), int(52), Ints(42..=43), Ints(27..=29), Ints(53..=68), Size(30),
    // From concurrentKernels.
    Ints(31..=34), int(50), int(35), Ints(40..=41), Ints(37..=38), int(108), int(39), Ints(78..=80),
    Size(81), Ints(82..=86), Ints(88..=91), int(95),
    // From sharedMemPerBlockOptin.
    Size(97), Ints(100..=101), int(106), int(109), Size(111), int(99), Ints(112..=119), int(121),
    int(125), int(120), Ints(129..=131), Ints(133..=134), Ints(139..=140), int(143),
];

fn gather(device: i32) -> Result<Vec<u8>> {
    let attribute = |attribute: u32| fetch!(i32, cuDeviceGetAttribute(attribute, device));
    let mut bytes = vec![0; TOTAL_MEMORY_OFFSET];
    driver!(cuDeviceGetName(bytes.as_mut_ptr(), NAME_BYTES as i32, device))?;
    driver!(cuDeviceGetUuid(bytes[NAME_BYTES..].as_mut_ptr(), device))?;
    bytes.extend(fetch!(usize, cuDeviceTotalMem(device))?.to_ne_bytes());
    for field in FIELDS {
        match field {
            Ints(attributes) => {
                for each in attributes.clone() {
                    bytes.extend(attribute(each)?.to_ne_bytes());
                }
            }
            Size(size) => {
                bytes.resize(bytes.len().next_multiple_of(size_of::<usize>()), 0);
                bytes.extend((attribute(*size)? as usize).to_ne_bytes());
            }
        }
    }
    bytes.resize(STRUCT_BYTES, 0);
    Ok(bytes)
}

api! {
    fn cudaGetDeviceProperties(properties: Out<u8>, device: i32) {
        context::start()?;
        properties.set_all(&gather(device)?)
    }
}
