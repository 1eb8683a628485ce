//! Streams, events and capture.

use super::*;

api! {
    fn cudaStreamCreate(stream: Opaque) {
        cudaStreamCreateWithFlags(stream, 0).result()
    }

    fn cudaEventCreate(event: Opaque) {
        cudaEventCreateWithFlags(event, 0).result()
    }
}

forward! { context::start;
    fn cudaThreadExchangeStreamCaptureMode(mode: Opaque) = cuThreadExchangeStreamCaptureMode;
}

forward! { context::current;
    fn cudaStreamCreateWithFlags(stream: Opaque, flags: u32) = cuStreamCreate;
    fn cudaStreamCreateWithPriority(
        stream: Opaque, flags: u32, priority: i32,
    ) = cuStreamCreateWithPriority;
    fn cudaStreamDestroy(stream: Handle) = cuStreamDestroy;
    fn cudaStreamQuery / cudaStreamQuery_ptsz(stream: Handle) = cuStreamQuery;
    fn cudaStreamSynchronize / cudaStreamSynchronize_ptsz(stream: Handle) = cuStreamSynchronize;
    fn cudaStreamGetFlags / cudaStreamGetFlags_ptsz(
        stream: Handle, flags: Opaque,
    ) = cuStreamGetFlags;
    fn cudaStreamGetPriority / cudaStreamGetPriority_ptsz(
        stream: Handle, priority: Opaque,
    ) = cuStreamGetPriority;
    fn cudaStreamGetId / cudaStreamGetId_ptsz(stream: Handle, id: Opaque) = cuStreamGetId;
    fn cudaStreamGetDevice / cudaStreamGetDevice_ptsz(
        stream: Handle, device: Opaque,
    ) = cuStreamGetDevice;
    fn cudaStreamWaitEvent / cudaStreamWaitEvent_ptsz(
        stream: Handle, event: Handle, flags: u32,
    ) = cuStreamWaitEvent;
    fn cudaLaunchHostFunc / cudaLaunchHostFunc_ptsz(
        stream: Handle, function: Opaque, data: Opaque,
    ) = cuLaunchHostFunc;
    fn cudaStreamAddCallback / cudaStreamAddCallback_ptsz(
        stream: Handle, function: Opaque, data: Opaque, flags: u32,
    ) = cuStreamAddCallback;

    fn cudaEventCreateWithFlags(event: Opaque, flags: u32) = cuEventCreate;
    fn cudaEventDestroy(event: Handle) = cuEventDestroy;
    fn cudaEventQuery(event: Handle) = cuEventQuery;
    fn cudaEventSynchronize(event: Handle) = cuEventSynchronize;
    fn cudaEventElapsedTime(milliseconds: Opaque, start: Handle, end: Handle) = cuEventElapsedTime;
    fn cudaEventRecord / cudaEventRecord_ptsz(event: Handle, stream: Handle) = cuEventRecord;
    fn cudaEventRecordWithFlags / cudaEventRecordWithFlags_ptsz(
        event: Handle, stream: Handle, flags: u32,
    ) = cuEventRecordWithFlags;
    fn cudaIpcGetEventHandle(exported: Opaque, event: Handle) = cuIpcGetEventHandle;
    fn cudaIpcOpenEventHandle(event: Opaque, exported: IpcHandle) = cuIpcOpenEventHandle;

    fn cudaStreamBeginCapture / cudaStreamBeginCapture_ptsz(
        stream: Handle, mode: u32,
    ) = cuStreamBeginCapture;
    fn cudaStreamEndCapture / cudaStreamEndCapture_ptsz(
        stream: Handle, graph: Opaque,
    ) = cuStreamEndCapture;
    fn cudaStreamIsCapturing / cudaStreamIsCapturing_ptsz(
        stream: Handle, status: Opaque,
    ) = cuStreamIsCapturing;
    fn cudaStreamGetCaptureInfo / cudaStreamGetCaptureInfo_ptsz(
        stream: Handle, status: Opaque, id: Opaque, graph: Opaque, nodes: Opaque, edges: Opaque,
        count: Opaque,
    ) = cuStreamGetCaptureInfo;
}
