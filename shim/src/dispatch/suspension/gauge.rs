//! Asks NVML how full a GPU is, on a thread of its own.
//!
//! A checkpoint covers NVML too, and NVIDIA does not say whether that answers meanwhile. If it blocks, only this
//! thread does.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use warpshim_ledger::nvml::Nvml;

use crate::sync;
use crate::tuning::suspension::{FIRST_NVML_TIMEOUT, NVML_TIMEOUT};

#[derive(Clone, Copy)]
pub struct GpuReading {
    pub free: u64,
    /// With the driver's overhead. NVML may know the process by another pid.
    pub own: Option<u64>,
    /// Also those that CUDA hides from the process.
    pub gpus: usize,
}

pub struct Gauge {
    /// `None` once an answer has failed to come.
    line: Option<(Sender<String>, Receiver<Option<GpuReading>>)>,
    timeout: Duration,
}

impl Gauge {
    pub fn start() -> Self {
        let ((questions, asked), (answer, answers)) = (mpsc::channel::<String>(), mpsc::channel());
        let serve = move || {
            let Some(nvml) = Nvml::start() else { return };
            let gpus = nvml.gpus().len();
            let read = |name: &str| {
                let gpu = nvml.gpu(name)?;
                let own =
                    gpu.processes().into_iter().flatten().find(|it| it.pid == std::process::id());
                Some(GpuReading { free: gpu.free_bytes()?, own: own.and_then(|it| it.bytes), gpus })
            };
            let _ = asked.iter().try_for_each(|name| answer.send(read(&name)));
            // Shutting it down could meet its own exit handlers, and the next suspension would only start it again.
            std::mem::forget(nvml);
        };
        let line = sync::spawn("warpshim-nvml", serve, || {}).ok().map(|()| (questions, answers));
        Self { line, timeout: FIRST_NVML_TIMEOUT }
    }

    pub fn read(&mut self, gpu: &str) -> Option<GpuReading> {
        let (questions, answers) = self.line.take()?;
        questions.send(gpu.into()).ok()?;
        let answer = answers.recv_timeout(self.timeout).ok()?;
        (self.line, self.timeout) = (Some((questions, answers)), NVML_TIMEOUT);
        answer
    }
}
