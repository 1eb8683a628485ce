//! A call as it lies in a ring: a header, and for a launch its attributes, its values and their offsets.

use std::ffi::c_void;
use std::hash::Hasher;
use std::{ptr, slice};

use bytemuck::{cast_slice, cast_slice_mut};
use cudarc::driver::sys::{
    CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
    CU_LAUNCH_PARAM_END_AS_INT,
};
use warpshim_ptx::Param;

use crate::driver::{Event, ExecutableGraph, LaunchAttribute, RawStream};
use crate::state::{AddressHasher, Arguments, Launch, Outline, Transfer, Values};

/// CUDA's limit on a kernel's parameters.
pub const MOST_VALUE_BYTES: u32 = 32_764;
pub const MOST_ATTRIBUTES: usize = 32;
const WORD: usize = size_of::<u64>();
const HEADER_WORDS: usize = size_of::<QueuedCall>().div_ceil(WORD);
const ATTRIBUTE_WORDS: usize = size_of::<LaunchAttribute>() / WORD;
/// At worst each byte is a parameter, with an offset of two.
pub const MOST_WORDS: usize = HEADER_WORDS
    + MOST_ATTRIBUTES * ATTRIBUTE_WORDS
    + 3 * (MOST_VALUE_BYTES as usize).div_ceil(WORD);

#[derive(Clone, Copy)]
pub enum QueuedCall {
    Launch(LaunchHeader),
    Transfer(Transfer),
    Record(RawStream, Event),
    Wait(RawStream, Event),
    Destroy(Event),
    Graph(RawStream, ExecutableGraph),
}

#[derive(Clone, Copy)]
pub struct LaunchHeader {
    pub outline: Outline,
    shared_bytes: u32,
    attributes: u16,
    value_bytes: u16,
    /// `None` if the program passed one buffer. The driver gets the form that the program chose.
    offsets: Option<u16>,
}

/// What a launch adds to its header.
pub struct LaunchPayload<'a> {
    pub attributes: &'a [LaunchAttribute],
    pub params: &'a [Param],
    pub value_bytes: u32,
    pub values: Values<'a>,
}

impl LaunchHeader {
    #[inline(always)]
    pub fn new(launch: &Launch, payload: &LaunchPayload) -> Self {
        Self {
            outline: launch.outline,
            shared_bytes: launch.shared_bytes,
            attributes: payload.attributes.len() as u16,
            value_bytes: payload.value_bytes as u16,
            offsets: (!payload.values.is_packed()).then_some(payload.params.len() as u16),
        }
    }

    /// Of the attributes, the values and the offsets.
    #[inline(always)]
    fn part_words(&self) -> [usize; 3] {
        let offset_bytes = usize::from(self.offsets.unwrap_or(0)) * size_of::<u16>();
        let attribute_words = usize::from(self.attributes) * ATTRIBUTE_WORDS;
        [attribute_words, usize::from(self.value_bytes).div_ceil(WORD), offset_bytes.div_ceil(WORD)]
    }

    pub fn has_attributes(&self) -> bool {
        self.attributes != 0
    }
}

impl QueuedCall {
    #[inline(always)]
    pub fn words(&self) -> usize {
        HEADER_WORDS + if let Self::Launch(it) = self { it.part_words().iter().sum() } else { 0 }
    }

    /// # Safety
    ///
    /// `at` has room for [`Self::words`], which nothing else uses.
    #[inline(always)]
    pub unsafe fn write(self, payload: Option<&LaunchPayload>, at: *mut u64) {
        // SAFETY: the caller vouches for the room.
        let rest = unsafe {
            at.cast::<Self>().write(self);
            slice::from_raw_parts_mut(at.add(HEADER_WORDS), self.words() - HEADER_WORDS)
        };
        let (Self::Launch(header), Some(payload)) = (self, payload) else { return };
        // Gaps are zero, so that equal launches have equal words.
        rest.fill(0);
        let [attribute_words, value_words, _] = header.part_words();
        let (attributes, rest) = rest.split_at_mut(attribute_words);
        let (values, offsets) = rest.split_at_mut(value_words);
        if !attributes.is_empty() {
            attributes.copy_from_slice(cast_slice(payload.attributes));
        }
        payload.values.write(payload.params, cast_slice_mut(values));
        for (offset, param) in cast_slice_mut::<_, u16>(offsets).iter_mut().zip(payload.params) {
            *offset = param.offset as u16;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub call: &'a QueuedCall,
    payload: &'a [u64],
}

/// All in which two launches of one kernel can differ.
pub type Contents<'a> = ([u32; 7], &'a [u64]);

impl<'a> Record<'a> {
    /// # Safety
    ///
    /// A record was written at `at`, and stays there.
    pub unsafe fn at(at: *const u64) -> Self {
        // SAFETY: the caller vouches for the record, whose header gives its length.
        unsafe {
            let call = &*at.cast::<QueuedCall>();
            let payload = slice::from_raw_parts(at.add(HEADER_WORDS), call.words() - HEADER_WORDS);
            Self { call, payload }
        }
    }

    pub fn words(self) -> u64 {
        (HEADER_WORDS + self.payload.len()) as u64
    }

    pub fn launch(self) -> Option<QueuedLaunch<'a>> {
        let QueuedCall::Launch(header) = self.call else { return None };
        Some(QueuedLaunch { header, payload: self.payload })
    }
}

#[derive(Clone, Copy)]
pub struct QueuedLaunch<'a> {
    pub header: &'a LaunchHeader,
    payload: &'a [u64],
}

impl<'a> QueuedLaunch<'a> {
    pub fn contents(self) -> Contents<'a> {
        let Outline { grid: [x, y, z], block: [a, b, c], .. } = self.header.outline;
        ([x, y, z, a, b, c, self.header.shared_bytes], self.payload)
    }

    pub fn fingerprint(self) -> u64 {
        let ((sizes, payload), mut hasher) = (self.contents(), AddressHasher::default());
        let words = sizes.into_iter().map(u64::from).chain(payload.iter().copied());
        hasher.write_usize(self.header.outline.function.0);
        words.for_each(|word| hasher.write_u64(word));
        hasher.finish()
    }

    /// Lends the launch as the program made it. `pointers` is room for its list of parameters.
    pub fn with<T>(self, pointers: &mut Vec<usize>, work: impl FnOnce(&Launch) -> T) -> T {
        let [attribute_words, value_words, _] = self.header.part_words();
        let (attributes, rest) = self.payload.split_at(attribute_words);
        let (values, offsets) = rest.split_at(value_words);
        let (start, bytes) =
            (values.as_ptr().expose_provenance(), usize::from(self.header.value_bytes));
        pointers.clear();
        match self.header.offsets {
            Some(count) => {
                let offsets = &cast_slice::<_, u16>(offsets)[..count.into()];
                pointers.extend(offsets.iter().map(|&offset| start + usize::from(offset)));
            }
            None => pointers.extend([
                CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize,
                start,
                CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize,
                (&raw const bytes).expose_provenance(),
                CU_LAUNCH_PARAM_END_AS_INT as usize,
            ]),
        }
        let list: *mut *mut c_void =
            if pointers.is_empty() { ptr::null_mut() } else { pointers.as_mut_ptr().cast() };
        let (each, extra) = if self.header.offsets.is_some() {
            (list, ptr::null_mut())
        } else {
            (ptr::null_mut(), list)
        };
        // SAFETY: these are copies of a launch's own, and all outlast `work`.
        let arguments = unsafe { Arguments::new(each, extra, cast_slice(attributes)) };
        work(&Launch {
            outline: self.header.outline,
            shared_bytes: self.header.shared_bytes,
            arguments,
        })
    }
}
