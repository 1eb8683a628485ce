//! Pointers that a C caller passed. CUDA's contract makes each null or valid for the call, so they
//! are read and written safely here, and nowhere else. Rust code cannot make one from an address.

use std::ffi::{CStr, c_char};

use crate::{Result, Status, require};

/// Where a result goes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// An argument passed by address, or an array of them.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A NUL-terminated string.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl<T: Copy> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn set(&self, value: T) -> Result {
        self.set_all(&[value])
    }

    /// Checks the pointer first, so that nothing is made that the caller could never destroy.
    pub fn set_with(&self, make: impl FnOnce() -> Result<T>) -> Result {
        require(!self.is_null())?;
        self.set(make()?)
    }

    pub fn set_if_wanted(&self, value: T) {
        let _unwanted = self.set(value);
    }

    /// Writes the values to an array that the caller says holds at least as many.
    pub fn set_all(&self, values: &[T]) -> Result {
        require(!self.is_null())?;
        // SAFETY: not null, so valid for this many by the caller's contract.
        unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    /// Reads an argument that is both read and written.
    pub fn get(&self) -> Result<T> {
        In(self.0).get()
    }

    pub fn at(&self, index: usize) -> Self {
        Self(if self.is_null() { self.0 } else { self.0.wrapping_add(index) })
    }

    /// The same pointer as another type, for a result whose type depends on another argument.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `capacity` bytes with its NUL, and returns that length.
    pub fn set_text(&self, text: &str, capacity: usize) -> Result<usize> {
        require(capacity > 0)?;
        let length = text.len().min(capacity - 1);
        self.set_all(&text.as_bytes()[..length])?;
        self.at(length).set(0).map(|()| length)
    }
}

impl<T: Copy> In<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn to(first: *const T) -> Self {
        Self(first)
    }

    pub fn address(&self) -> usize {
        self.0 as usize
    }

    pub fn get(&self) -> Result<T> {
        self.at(0)
    }

    pub fn at(&self, index: usize) -> Result<T> {
        require(!self.is_null())?;
        // SAFETY: not null, so valid by the caller's contract.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn slice(&self, count: usize) -> Result<&[T]> {
        if count == 0 {
            return Ok(&[]);
        }
        require(!self.is_null() && self.0.is_aligned())?;
        // SAFETY: not null, so valid for the count that the caller passed with it.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }

    /// For an argument whose type depends on another, or on its own first bytes.
    pub fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }
}

impl In<u8> {
    pub fn as_text(&self) -> Text {
        Text(self.0.cast())
    }
}

impl Text {
    pub fn get(&self) -> Result<&CStr> {
        require(!self.0.is_null())?;
        // SAFETY: not null, so a C string by the caller's contract.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    /// For the name of something to look up, which cannot be found unless it is UTF-8.
    pub fn name(&self) -> Result<&str> {
        self.get()?.to_str().map_err(|_| Status::NOT_FOUND)
    }
}

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Default for In<T> {
    fn default() -> Self {
        Self(std::ptr::null())
    }
}

// SAFETY: it is only an address; where CUDA keeps one past the call, any thread may write there.
unsafe impl<T> Send for Out<T> {}
