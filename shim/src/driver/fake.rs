//! A driver for unit tests. It knows each thread's context, and which streams are busy.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::Mutex;

use super::linker::Address;
use super::{Api, Device, Event, NOT_READY, RawContext, RawStream, SUCCESS, Status};

thread_local! {
    static CURRENT: Cell<RawContext> = const { Cell::new(RawContext::NONE) };
}

/// Tests run side by side, so each uses handles of its own.
static BUSY: Mutex<BTreeSet<RawStream>> = Mutex::new(BTreeSet::new());
static PASSED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Stands in for the real functions from here on.
pub fn install() {
    for (api, function) in [
        (Api::cuCtxGetCurrent, get_current as *mut c_void),
        (Api::cuCtxSetCurrent, make_current as _),
        (Api::cuCtxGetDevice, get_device as _),
        (Api::cuStreamQuery, query_stream as _),
        (Api::cuStreamIsCapturing, is_capturing as _),
        (Api::cuStreamDestroy_v2, succeed as _),
        (Api::cuMemHostRegister_v2, succeed as _),
        (Api::cuMemHostUnregister, succeed as _),
        (Api::cuMemHostGetDevicePointer_v2, get_device_pointer as _),
        (Api::cuEventCreate, create_event as _),
        (Api::cuEventRecord, succeed as _),
        (Api::cuEventSynchronize, synchronize_event as _),
        (Api::cuEventQuery, query_event as _),
    ] {
        api.set_address(Address::new(function).unwrap());
    }
}

pub fn set_busy(stream: RawStream, is_busy: bool) {
    let mut busy = BUSY.lock().unwrap();
    _ = if is_busy { busy.insert(stream) } else { busy.remove(&stream) };
}

pub extern "C" fn make_current(context: RawContext) -> Status {
    CURRENT.set(context);
    SUCCESS
}

extern "C" fn get_current(context: &mut RawContext) -> Status {
    *context = CURRENT.get();
    SUCCESS
}

extern "C" fn get_device(device: &mut Device) -> Status {
    *device = Device(0);
    SUCCESS
}

extern "C" fn query_stream(stream: RawStream) -> Status {
    if BUSY.lock().unwrap().contains(&stream) { NOT_READY } else { SUCCESS }
}

extern "C" fn is_capturing(_: RawStream, status: &mut u32) -> Status {
    *status = 0;
    SUCCESS
}

extern "C" fn get_device_pointer(address: &mut usize, host: usize) -> Status {
    *address = host;
    SUCCESS
}

extern "C" fn create_event(event: &mut Event) -> Status {
    *event = Event(std::ptr::from_mut(Box::leak(Box::new(0u8))).addr());
    SUCCESS
}

/// An event passes only by being waited for.
extern "C" fn query_event(event: Event) -> Status {
    if PASSED.lock().unwrap().contains(&event.0) { SUCCESS } else { NOT_READY }
}

extern "C" fn synchronize_event(event: Event) -> Status {
    PASSED.lock().unwrap().insert(event.0);
    SUCCESS
}

extern "C" fn succeed() -> Status {
    SUCCESS
}
