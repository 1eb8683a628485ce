//! Streams, and the work in them that is neither a kernel nor a copy.

use super::*;
use crate::device::GREATEST_PRIORITY;
use crate::memory::{Comparison, Condition, Rows, Shape, Transfer};
use crate::state::{Driver, State};
use crate::stream::{NON_BLOCKING, Stream};
use crate::work::{HostWork, Work};

// `CUstreamBatchMemOpType`
const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;
const BARRIER: u32 = 6;

/// Locks the driver for a call on a stream.
pub(super) fn on_stream(handle: Handle, null: NullStream) -> Result<(Driver, Handle)> {
    let mut driver = driver()?;
    let stream = driver.stream(handle, null)?;
    Ok((driver, stream))
}

fn read<T>(handle: Handle, null: NullStream, read: impl FnOnce(&State, &Stream) -> T) -> Result<T> {
    let (driver, stream) = on_stream(handle, null)?;
    Ok(read(&driver, &driver.streams[stream]))
}

fn memory_work(state: &State, operation: &MemoryOperation) -> Result<Work> {
    let MemoryOperation { kind, address, value, flags, .. } = *operation;
    let wide = match kind {
        WAIT_32 | WRITE_32 => false,
        WAIT_64 | WRITE_64 => true,
        BARRIER => return Ok(Work::Nothing),
        _ => return Err(unsupported(format_args!("stream memory operation {kind}"))),
    };
    let bytes = if wide { 8 } else { 4 };
    require(address % bytes as Address == 0)?;
    let at = state.mapped_place(address, Rows::default(), Shape::line(bytes))?;
    require(!at.is_managed())?;
    if matches!(kind, WRITE_32 | WRITE_64) {
        return require(flags <= 1)
            .map(|()| Work::Transfer(Transfer::Store { to: at, value, wide }.into()));
    }
    let comparisons = [Comparison::AtLeast, Comparison::Equal, Comparison::And, Comparison::Nor];
    let comparison = *comparisons.get(flags as usize).ok_or(Status::INVALID_VALUE)?;
    Ok(Work::Await(Condition { at, comparison, value, wide }))
}

fn operate(handle: Handle, null: NullStream, operations: &[MemoryOperation]) -> Result {
    let (mut driver, stream) = on_stream(handle, null)?;
    let work: Result<Vec<_>> =
        operations.iter().map(|operation| memory_work(&driver, operation)).collect();
    work?.into_iter().try_for_each(|work| driver.submit(stream, work).map(drop))
}

fn operation(kind: u32, address: Address, value: u64, flags: u32) -> [MemoryOperation; 1] {
    [MemoryOperation { kind, address, value, flags, padding: [0; 2] }]
}

api! {
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) {
        cuStreamCreateWithPriority(stream, flags, 0).result()
    }

    fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, priority: i32) {
        let mut driver = driver()?;
        let context = driver.current()?;
        require(flags <= NON_BLOCKING)?;
        stream.set_with(|| {
            Ok(driver.add_stream(context, flags, priority.clamp(GREATEST_PRIORITY, 0)))
        })
    }

    fn cuStreamDestroy | cuStreamDestroy_v2(stream: Handle) {
        let mut driver = driver()?;
        let context = driver.streams.get(stream)?.context;
        driver.usable(context)?;
        driver.destroy_stream(stream)
    }

    fn cuStreamQuery / cuStreamQuery_ptsz [null](stream: Handle) {
        let (mut driver, stream) = on_stream(stream, null)?;
        driver.query_stream(stream)
    }

    fn cuStreamSynchronize / cuStreamSynchronize_ptsz [null](stream: Handle) {
        let (mut driver, stream) = on_stream(stream, null)?;
        driver.never_captured(stream)?;
        driver.unsafe_for_capture()?;
        driver.finish_stream(stream)
    }

    fn cuStreamGetFlags / cuStreamGetFlags_ptsz [null](stream: Handle, flags: Out<u32>) {
        flags.set(read(stream, null, |_, stream| stream.flags)?)
    }

    fn cuStreamGetPriority / cuStreamGetPriority_ptsz [null](stream: Handle, priority: Out<i32>) {
        priority.set(read(stream, null, |_, stream| stream.priority)?)
    }

    fn cuStreamGetId / cuStreamGetId_ptsz [null](stream: Handle, id: Out<u64>) {
        id.set(read(stream, null, |_, stream| stream.id)?)
    }

    fn cuStreamGetDevice / cuStreamGetDevice_ptsz [null](stream: Handle, device: Out<i32>) {
        device
            .set(read(stream, null, |state, stream| state.contexts[stream.context].device as i32)?)
    }

    fn cuStreamGetCtx / cuStreamGetCtx_ptsz [null](stream: Handle, context: Out<Handle>) {
        context.set(read(stream, null, |_, stream| stream.context)?)
    }

    fn cuStreamGetCtx_v2 / cuStreamGetCtx_v2_ptsz [null](
        stream: Handle, context: Out<Handle>, green: Out<Handle>,
    ) {
        green.set_if_wanted(0);
        context.set(read(stream, null, |_, stream| stream.context)?)
    }

    fn cuLaunchHostFunc / cuLaunchHostFunc_ptsz [null](
        stream: Handle, function: Option<extern "C" fn(usize)>, data: usize,
    ) {
        let (mut driver, stream) = on_stream(stream, null)?;
        let function = function.ok_or(Status::INVALID_VALUE)?;
        driver.submit(stream, Work::Host(HostWork::Function { function, data })).map(drop)
    }

    fn cuStreamAddCallback / cuStreamAddCallback_ptsz [null](
        stream: Handle, function: Option<extern "C" fn(Handle, Status, usize)>, data: usize,
        flags: u32,
    ) {
        let (mut driver, resolved) = on_stream(stream, null)?;
        let function = function.filter(|_| flags == 0).ok_or(Status::INVALID_VALUE)?;
        driver.never_captured(resolved)?;
        driver.submit(resolved, Work::Host(HostWork::Callback { function, stream, data })).map(drop)
    }

    fn cuStreamWaitValue32 / cuStreamWaitValue32_ptsz
    | cuStreamWaitValue32_v2 / cuStreamWaitValue32_v2_ptsz [null](
        stream: Handle, address: Address, value: u32, flags: u32,
    ) {
        operate(stream, null, &operation(WAIT_32, address, value.into(), flags))
    }

    fn cuStreamWaitValue64 / cuStreamWaitValue64_ptsz
    | cuStreamWaitValue64_v2 / cuStreamWaitValue64_v2_ptsz [null](
        stream: Handle, address: Address, value: u64, flags: u32,
    ) {
        operate(stream, null, &operation(WAIT_64, address, value, flags))
    }

    fn cuStreamWriteValue32 / cuStreamWriteValue32_ptsz
    | cuStreamWriteValue32_v2 / cuStreamWriteValue32_v2_ptsz [null](
        stream: Handle, address: Address, value: u32, flags: u32,
    ) {
        operate(stream, null, &operation(WRITE_32, address, value.into(), flags))
    }

    fn cuStreamWriteValue64 / cuStreamWriteValue64_ptsz
    | cuStreamWriteValue64_v2 / cuStreamWriteValue64_v2_ptsz [null](
        stream: Handle, address: Address, value: u64, flags: u32,
    ) {
        operate(stream, null, &operation(WRITE_64, address, value, flags))
    }

    fn cuStreamBatchMemOp / cuStreamBatchMemOp_ptsz
    | cuStreamBatchMemOp_v2 / cuStreamBatchMemOp_v2_ptsz [null](
        stream: Handle, count: u32, operations: In<MemoryOperation>, flags: u32,
    ) {
        require(count < 256 && flags == 0)?;
        operate(stream, null, operations.slice(count as usize)?)
    }
}
