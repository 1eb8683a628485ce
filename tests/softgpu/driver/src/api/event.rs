//! Events.

use super::stream::on_stream;
use super::*;
use crate::event::{DISABLE_TIMING, Event, INTERPROCESS, Record};
use crate::memory::SharedEvent;

const EXTERNAL: u32 = 1;

api! {
    fn cuEventCreate(event: Out<Handle>, flags: u32) {
        let mut driver = driver()?;
        let context = driver.current()?;
        require(flags <= 7 && flags & (INTERPROCESS | DISABLE_TIMING) != INTERPROCESS)?;
        let device = driver.contexts[context].device;
        let shared =
            (flags & INTERPROCESS != 0).then(|| driver.new_shared_event(device)).transpose()?;
        event.set_with(|| {
            Ok(driver.events.insert(Event { context, flags, record: Record::Never, shared }))
        })
    }

    fn cuEventDestroy | cuEventDestroy_v2(event: Handle) {
        let mut driver = driver()?;
        let context = driver.events.get(event)?.context;
        driver.usable(context)?;
        driver.events.remove(event).map(drop)
    }

    fn cuEventRecord / cuEventRecord_ptsz [null](event: Handle, stream: Handle) {
        let (mut driver, stream) = on_stream(stream, null)?;
        driver.record_event(event, stream, false)
    }

    fn cuEventRecordWithFlags / cuEventRecordWithFlags_ptsz [null](
        event: Handle, stream: Handle, flags: u32,
    ) {
        let (mut driver, stream) = on_stream(stream, null)?;
        require(flags <= EXTERNAL)?;
        driver.record_event(event, stream, flags == EXTERNAL)
    }

    fn cuStreamWaitEvent / cuStreamWaitEvent_ptsz [null](
        stream: Handle, event: Handle, flags: u32,
    ) {
        let (mut driver, stream) = on_stream(stream, null)?;
        require(flags <= EXTERNAL)?;
        driver.await_event(event, stream, flags == EXTERNAL)
    }

    fn cuEventQuery(event: Handle) {
        driver()?.query_event(event)
    }

    fn cuEventSynchronize(event: Handle) {
        driver()?.finish_event(event)
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(
        milliseconds: Out<f32>, start: Handle, end: Handle,
    ) {
        let mut driver = driver()?;
        match (driver.event_time(start), driver.event_time(end)) {
            (_, Err(Status::INVALID_HANDLE)) => Err(Status::INVALID_HANDLE),
            (Err(status), _) | (_, Err(status)) => Err(status),
            _ if driver.events.get(start)?.context != driver.events[end].context => {
                Err(Status::INVALID_HANDLE)
            }
            (Ok(start), Ok(end)) => milliseconds.set(end.wrapping_sub(start) as i64 as f32 / 1e6),
        }
    }

    fn cuIpcGetEventHandle(handle: Out<IpcHandle>, event: Handle) {
        handle.set(
            driver()?.events.get(event)?.shared.as_ref().ok_or(Status::INVALID_HANDLE)?.handle(),
        )
    }

    fn cuIpcOpenEventHandle(event: Out<Handle>, handle: IpcHandle) {
        let mut driver = driver()?;
        let (context, flags) = (driver.current()?, INTERPROCESS | DISABLE_TIMING);
        let shared = Some(SharedEvent::import(handle)?);
        event.set_with(|| {
            Ok(driver.events.insert(Event { context, flags, record: Record::Never, shared }))
        })
    }
}
