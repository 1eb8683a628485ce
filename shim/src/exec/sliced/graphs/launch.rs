//! A graph's launch, in segments or whole, behind the launch before it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{iter, mem};

use warpshim_common::UnslicedReason::{self, *};

use super::copy::Segment;
use super::{FollowedGraph, FollowedGraphs, LastLaunch, paid_from};
use crate::driver::{ExecutableGraph, RawStream, SUCCESS, Status, status_of};
use crate::exec::master::reclaiming;
use crate::exec::sliced::{Slicing, Whole, status_after};
use crate::state::{Context, Op, Safepoint, StreamId, Thread};
use crate::tuning::sliced::{LONG_WORK, LONGEST_SLICE, MOST_CUTTINGS, MOST_SEGMENTS};

impl Slicing<'_> {
    pub(in crate::exec::sliced) fn launch_graph(
        &self,
        graph: ExecutableGraph,
    ) -> Result<Status, Whole> {
        let graphs = FollowedGraphs::of(self.thread);
        graphs.is_in_use.store(true, Relaxed);
        let followed = graphs.get(graph).ok_or(UnknownHandle)?;
        let followed = &mut *followed.state.lock();
        let can_be_cut = self.check(followed);
        followed.wants_marker = can_be_cut.is_ok();
        let time = self.long_time_of(&self.op_of(graph))?;
        can_be_cut?;
        // A launch that has no marker cannot be waited for.
        followed.last_launch.as_ref().ok_or(Unmeasured)?;
        self.fit_segments(followed, graph, time)?;

        let _exclusion = self.exclude_others()?;
        let (Ok(copy), Some(last)) = (&followed.copy, &mut followed.last_launch) else {
            return Err(None);
        };
        let status = self.send_segments(&copy.segments, last)?;
        followed.wants_marker = false;
        self.thread.counters.slices.graphs.count();
        Ok(status)
    }

    fn op_of(&self, graph: ExecutableGraph) -> Op<'static> {
        Op::Graph { stream: self.stream.handle, graph }
    }

    fn check(&self, followed: &mut FollowedGraph) -> Result<(), UnslicedReason> {
        if FollowedGraphs::of(self.thread).has_device_launches.load(Relaxed) {
            return Err(GraphNodes);
        }
        Arc::ptr_eq(&followed.context, &self.context).then_some(()).ok_or(UnknownHandle)?;
        let order = followed.copy.as_mut().map_err(|it| *it)?.order().map(drop);
        order.inspect_err(|&reason| followed.replace_copy(Err(reason)))
    }

    /// Cuts the graph, which takes `time` whole, or cuts it again if a segment has proved too long. Each
    /// node is taken to have an equal part in its segment's time.
    fn fit_segments(
        &self,
        followed: &mut FollowedGraph,
        graph: ExecutableGraph,
        time: u64,
    ) -> Result<(), Whole> {
        let copy = followed.copy.as_mut().map_err(|it| *it)?;
        let measure = |it: &Segment| {
            Some((it.positions.clone(), self.pacer.time_of(&self.op_of(it.executable()))?))
        };
        let Some(mut parts) = copy.segments.iter().map(measure).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let (is_first, order) = (parts.is_empty(), copy.order()?);
        parts.extend(is_first.then_some((0..order.nodes.len(), time)));

        let total: u64 = parts.iter().map(|it| it.1).sum();
        if total <= LONG_WORK {
            // Either time may be out of date, and that of segments which are not sent would stay so.
            let executables = copy.segments.iter().map(Segment::executable).chain([graph]);
            executables.for_each(|it| self.pacer.forget(&self.op_of(it)));
            return Err(None);
        }
        let longest = LONGEST_SLICE.max(total / MOST_SEGMENTS);
        let is_too_long = parts
            .iter()
            .any(|(it, time)| *time > longest * 3 / 2 && order.can_cut_within(it.start, it.end));
        let is_spent = followed.cuttings >= MOST_CUTTINGS;
        if is_first && is_spent {
            return Err(Some(Invalid));
        } else if !is_first && (is_spent || !is_too_long) {
            return Ok(());
        }
        let times =
            parts.iter().flat_map(|(it, time)| iter::repeat_n(time / it.len() as u64, it.len()));
        let cuts = order.choose(&Vec::from_iter(times), longest);

        let cut = || self.when_idle(|| copy.cut(&cuts, followed.flags, self.stream.handle));
        match paid_from(&FollowedGraphs::of(self.thread).cutting, cut).unwrap_or(Err(Updated)) {
            Ok(outcome) => {
                followed.cuttings += 1;
                outcome.or(Err(Invalid))?;
            }
            Err(reason) => return if is_first { Err(Some(reason)) } else { Ok(()) },
        }
        copy.segments.iter().for_each(|it| self.pacer.forget(&self.op_of(it.executable())));
        Ok(())
    }

    /// If the driver refuses the first segment, the program's own call is left to say why.
    fn send_segments(
        &self,
        segments: &[Segment],
        last: &mut LastLaunch,
    ) -> Result<Status, UnslicedReason> {
        let (stream, end) = (self.stream.handle, &last.end);
        for (at, executable) in segments.iter().map(Segment::executable).enumerate() {
            let send = || {
                if at == 0 && last.stream != self.stream {
                    stream.wait_for(end.event())?;
                }
                executable.launch(stream)?;
                if at + 1 == segments.len() { end.event().record(stream) } else { Ok(()) }
            };
            self.thread.counters.slices.segments.count();
            match self
                .pacer
                .send(&self.op_of(executable), &|| reclaiming(None, || 0, || status_of(send())))
            {
                SUCCESS => {}
                _ if at == 0 => return Err(Invalid),
                failure => return Ok(status_after(failure)),
            }
        }
        (last.stream, last.was_segmented) = (self.stream, true);
        Ok(SUCCESS)
    }
}

/// Whether the driver is sure to accept a launch, which concerns nothing but its stream.
pub fn may_queue(thread: &Thread, graph: ExecutableGraph, context: &Context) -> bool {
    let followed = FollowedGraphs::of(thread).get(graph);
    followed.is_some_and(|it| it.is_plain.load(Relaxed) && it.safepoint == context.safepoint)
}

/// That of the context in whose queue its launches may be.
pub fn safepoint_of(thread: &Thread, graph: ExecutableGraph) -> Option<Safepoint> {
    Some(FollowedGraphs::of(thread).get(graph)?.safepoint)
}

/// An upload follows the graph's launches, as the next launch would.
pub fn before_upload(thread: &Thread, graph: ExecutableGraph, stream: RawStream) {
    let Some(followed) = FollowedGraphs::of(thread).get(graph) else { return };
    if let Some(last) = followed.state.lock().last_launch.as_ref().filter(|it| it.was_segmented) {
        // The upload then says what is wrong with the stream.
        let _ = stream.wait_for(last.end.event());
    }
}

/// Inside the program's own call.
#[inline]
pub fn launch_whole(
    thread: &Thread,
    graph: ExecutableGraph,
    stream: RawStream,
    forward: impl FnOnce() -> Status,
) -> Status {
    let graphs = FollowedGraphs::of(thread);
    let Some(followed) = graphs.is_in_use.load(Relaxed).then(|| graphs.get(graph)).flatten() else {
        return forward();
    };
    if thread.process.is_capturing() && stream.is_capturing() != Ok(false) {
        return forward();
    }
    let stream = StreamId::new(stream, thread);
    // The lock is not held across the launch, which may have to stop the context for memory.
    let (last, wants_marker, context) = {
        let followed = &mut *followed.state.lock();
        (
            followed.last_launch.take(),
            mem::take(&mut followed.wants_marker),
            followed.context.clone(),
        )
    };
    let must_follow = last
        .as_ref()
        .filter(|it| it.was_segmented && (it.stream != stream || stream.handle.is_default()));
    let status = match must_follow.map(|it| stream.handle.wait_for(it.end.event())) {
        None | Some(Ok(())) => forward(),
        Some(Err(cause)) => cause.status,
    };
    let mark = || {
        Some(LastLaunch {
            stream,
            end: wants_marker.then(|| context.mark(stream.handle))?.ok()?,
            was_segmented: false,
        })
    };
    let last = if status == SUCCESS { mark() } else { last };
    followed.is_plain.store(last.is_some(), Relaxed);
    followed.state.lock().last_launch = last;
    status
}
