//! A graph's launch in segments.

use std::iter;
use std::sync::Arc;

use warpshim_common::UnslicedReason::{self, *};

use super::{Slicing, Whole, status_after};
use crate::driver::{ExecutableGraph, SUCCESS, Status, status_of};
use crate::exec::graphs::{FollowedGraph, FollowedGraphs, LastLaunch, Segment};
use crate::exec::master::reclaiming;
use crate::state::{Flag, Op};
use crate::tuning::sliced::{LONG_WORK, LONGEST_SLICE, MOST_CUTTINGS, MOST_SEGMENTS};

impl Slicing<'_> {
    pub(super) fn launch_graph(&self, graph: ExecutableGraph) -> Result<Status, Whole> {
        let followed = FollowedGraphs::of(self.thread).for_launch(graph).ok_or(UnknownHandle)?;
        let followed = &mut *followed.lock();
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
        if FollowedGraphs::of(self.thread).has_device_launches() {
            return Err(GraphNodes);
        }
        Arc::ptr_eq(&followed.context, &self.context).then_some(()).ok_or(UnknownHandle)?;
        let can_be_cut = !followed.order()?.cuts.is_empty();
        if !can_be_cut && !self.thread.process.has(Flag::Split) {
            followed.replace_copy(Err(NoCut));
        }
        can_be_cut.then_some(()).ok_or(NoCut)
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
        match FollowedGraphs::of(self.thread).if_affordable(cut).unwrap_or(Err(Updated)) {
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
        let stream = self.stream.handle;
        for (at, executable) in segments.iter().map(Segment::executable).enumerate() {
            let send = || {
                if at == 0 {
                    last.precede(self.stream)?;
                }
                executable.launch(stream)?;
                if at + 1 == segments.len() { last.mark_end(stream) } else { Ok(()) }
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
        last.went_our_way(self.stream);
        Ok(SUCCESS)
    }
}
