//! Stream capture.

use super::stream::on_stream;
use super::*;
use crate::capture::Mode;
use crate::thread;

/// What `cuStreamGetCaptureInfo` tells of a capture in progress.
#[derive(Default)]
struct CaptureInfo {
    status: u32,
    id: u64,
    graph: Handle,
    /// Valid until the stream is next used.
    frontier: (usize, usize),
}

fn capture_info(handle: Handle, null: NullStream) -> Result<CaptureInfo> {
    let (driver, stream) = on_stream(handle, null)?;
    if !driver.captures_ordered_with(stream).is_empty() {
        return Err(Status::CAPTURE_IMPLICIT);
    }
    Ok(driver.streams[stream].capture.as_ref().map_or_else(CaptureInfo::default, |member| {
        let capture = &driver.captures[&member.capture];
        let frontier = (member.frontier.as_ptr() as usize, member.frontier.len());
        CaptureInfo {
            status: 1 + u32::from(capture.invalidated),
            id: member.capture,
            graph: capture.graph,
            frontier,
        }
    }))
}

impl CaptureInfo {
    fn tell(
        self,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        nodes: Out<usize>,
        count: Out<usize>,
    ) -> Result {
        id.set_if_wanted(self.id);
        graph.set_if_wanted(self.graph);
        nodes.set_if_wanted(self.frontier.0);
        count.set_if_wanted(self.frontier.1);
        status.set(self.status)
    }
}

api! {
    fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) {
        ready()?;
        mode.set(thread::CAPTURE_MODE.replace(Mode::from_number(mode.get()?)?) as u32)
    }

    fn cuStreamBeginCapture / cuStreamBeginCapture_ptsz [null](stream: Handle) {
        let (mut driver, stream) = on_stream(stream, null)?;
        driver.begin_capture(stream, Mode::Global)
    }

    fn cuStreamBeginCapture_v2 / cuStreamBeginCapture_v2_ptsz [null](stream: Handle, mode: u32) {
        let (mut driver, stream) = on_stream(stream, null)?;
        driver.begin_capture(stream, Mode::from_number(mode)?)
    }

    fn cuStreamEndCapture / cuStreamEndCapture_ptsz [null](stream: Handle, graph: Out<Handle>) {
        let (mut driver, stream) = on_stream(stream, null)?;
        let captured = driver.end_capture(stream);
        graph.set_if_wanted(captured.unwrap_or(0));
        captured.map(drop)
    }

    fn cuStreamIsCapturing / cuStreamIsCapturing_ptsz [null](stream: Handle, status: Out<u32>) {
        status.set(capture_info(stream, null)?.status)
    }

    fn cuStreamGetCaptureInfo / cuStreamGetCaptureInfo_ptsz [null](
        stream: Handle, status: Out<u32>, id: Out<u64>,
    ) {
        let info = capture_info(stream, null)?;
        id.set_if_wanted(info.id);
        status.set(info.status)
    }

    fn cuStreamGetCaptureInfo_v2 / cuStreamGetCaptureInfo_v2_ptsz [null](
        stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>,
        count: Out<usize>,
    ) {
        capture_info(stream, null)?.tell(status, id, graph, nodes, count)
    }

    fn cuStreamGetCaptureInfo_v3 / cuStreamGetCaptureInfo_v3_ptsz [null](
        stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>,
        edges: usize, count: Out<usize>,
    ) {
        if edges != 0 {
            return Err(unsupported("asking for a capture's edge data"));
        }
        capture_info(stream, null)?.tell(status, id, graph, nodes, count)
    }
}
