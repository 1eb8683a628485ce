//! Where a graph can be cut, and where it should be. It is pure.

/// A graph's nodes, each after all that it follows.
#[derive(Debug, PartialEq)]
pub struct NodeOrder {
    pub nodes: Vec<usize>,
    /// The positions at which every earlier node precedes every later one, in order. A cut there adds no
    /// order that the graph did not have.
    pub cuts: Vec<usize>,
}

impl NodeOrder {
    /// Nodes are numbered from zero, and the edges, of which none comes twice, form no cycle.
    pub fn of(count: usize, edges: &[(usize, usize)]) -> Self {
        let (mut before, mut after) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        for &(from, to) in edges {
            before[to].push(from);
            after[from].push(to);
        }
        let mut blockers = Vec::from_iter(before.iter().map(Vec::len));
        let mut ready = Vec::from_iter((0..count).filter(|&node| blockers[node] == 0));
        // A listed node is last while no listed node follows it.
        let (mut is_last, mut last_count) = (vec![false; count], 0);
        let mut order = Self { nodes: Vec::new(), cuts: Vec::new() };
        while let Some(node) = ready.pop() {
            order.nodes.push(node);
            last_count -=
                before[node].iter().filter(|&&it| std::mem::take(&mut is_last[it])).count();
            (is_last[node], last_count) = (true, last_count + 1);
            // One that was ready already does not follow this node.
            let may_cut = ready.is_empty();
            for &next in &after[node] {
                blockers[next] -= 1;
                ready.extend((blockers[next] == 0).then_some(next));
            }
            let follows_all = |&next: &usize| {
                before[next].iter().filter(|&&it| is_last[it]).count() == last_count
            };
            if may_cut && !ready.is_empty() && ready.iter().all(follows_all) {
                order.cuts.push(order.nodes.len());
            }
        }
        order
    }

    /// Those of the cuts that give the fewest segments of up to `longest`, or of as little more as can be.
    /// `times` are the nodes', in this order.
    pub fn choose(&self, times: &[u64], longest: u64) -> Vec<usize> {
        let ends = self.cuts.iter().copied().chain([times.len()]);
        let (mut chosen, mut start, mut so_far) = (Vec::new(), 0, 0);
        for end in ends {
            let time: u64 = times[start..end].iter().sum();
            if start > 0 && so_far + time > longest {
                chosen.push(start);
                so_far = 0;
            }
            (start, so_far) = (end, so_far + time);
        }
        chosen
    }

    /// Whether every other node precedes or follows the one at this position.
    pub fn is_alone(&self, position: usize) -> bool {
        let is_border =
            |at| at == 0 || at == self.nodes.len() || self.cuts.binary_search(&at).is_ok();
        is_border(position) && is_border(position + 1)
    }

    pub fn can_cut_within(&self, start: usize, end: usize) -> bool {
        self.cuts.get(self.cuts.partition_point(|&cut| cut <= start)).is_some_and(|&cut| cut < end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn chain(count: usize) -> NodeOrder {
        NodeOrder::of(count, &Vec::from_iter((1..count).map(|node| (node - 1, node))))
    }

    #[test]
    fn segments_are_filled_and_a_long_node_is_left_alone() {
        assert_eq!(chain(7).choose(&[4, 4, 4, 50, 1, 1, 9], 10), [2, 3, 4, 6]);
        let diamond = NodeOrder::of(4, &[(0, 1), (0, 2), (1, 3), (2, 3)]);
        assert_eq!(diamond.choose(&[9; 4], 10), [1, 3]);
        assert!(diamond.can_cut_within(0, 3) && !diamond.can_cut_within(1, 3));
    }

    #[test]
    fn a_large_graph_takes_linear_time() {
        assert_eq!(chain(300_000).cuts.len(), 299_999);
        let fan = Vec::from_iter((1..300_000).flat_map(|node| [(0, node), (node, 300_000)]));
        assert_eq!(NodeOrder::of(300_001, &fan).cuts, [1, 300_000]);
    }

    proptest! {
        #[test]
        fn a_cut_is_exactly_where_every_earlier_node_precedes_every_later_one(has_edge: [[bool; 7]; 7]) {
            let pairs = || (0..7).flat_map(|to| (0..to).map(move |from| (from, to)));
            let edges = Vec::from_iter(pairs().filter(|&(from, to)| has_edge[from][to]));
            let mut precedes = [[false; 7]; 7];
            for &(from, to) in &edges {
                (0..7).for_each(|it| precedes[it][to] |= it == from || precedes[it][from]);
            }
            let NodeOrder { nodes, cuts } = NodeOrder::of(7, &edges);
            let is_cut = |&at: &usize| nodes[..at].iter().all(|&a| nodes[at..].iter().all(|&b| precedes[a][b]));
            prop_assert_eq!(cuts, Vec::from_iter((1..7).filter(is_cut)));
        }
    }
}
