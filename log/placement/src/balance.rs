//! Putting items into bins at the lowest cost, as a minimum-cost flow.
//!
//! Each item first takes the bins that suit it best. Load then shifts from fuller bins to emptier
//! ones along the cheapest chain of swaps, until no chain pays. A chain finds what single moves
//! miss: a full bin may have nothing that an empty one can take, while a third has both.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Add, Sub};

use crate::Goal;

/// How many equally cheap swaps are compared for what they do to their groups.
const MAX_COMPARED_SWAPS: usize = 64;

pub(super) struct Bin {
    pub(super) rack: usize,
    /// Settles ties, and is never the reason for a copy.
    pub(super) other_load: usize,
}

pub(super) struct Item {
    /// Bins that it stays in.
    pub(super) pinned: Vec<usize>,
    /// How many more it takes, out of `allowed`.
    pub(super) count: usize,
    pub(super) allowed: Vec<usize>,
    /// Bins that it can take without a copy. Other things being equal, it keeps the first.
    pub(super) present: Vec<usize>,
    /// Of items that are as cheap to move, the one goes that spreads its group best.
    pub(super) group: usize,
    /// The order in which such items are considered.
    pub(super) turn: u64,
}

/// Amounts by falling importance: any of one outweighs all of the next.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost([i32; 5]);

/// Of two chains that cost the same, only the shorter is sure to cost what its swaps add up to.
const ONE_SWAP: Cost = Cost([0, 0, 0, 0, 1]);

impl Cost {
    fn new(goal: Goal, [crowding, load, copies, other_load]: [usize; 4]) -> Self {
        let amounts = match goal {
            Goal::Even => [crowding, load, copies, other_load, 0],
            Goal::FewestCopies => [copies, crowding, load, other_load, 0],
        };
        Self(amounts.map(|amount| amount as i32))
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|level| self.0[level] + other.0[level]))
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|level| self.0[level] - other.0[level]))
    }
}

/// Its cost, whether it gives up the item's first bin, the item's turn, and the item.
type Swap = (Cost, bool, u64, usize);

/// Gives each item's bins, pinned ones included.
pub(super) fn balance(bins: &[Bin], items: Vec<Item>, goal: Goal) -> Vec<Vec<usize>> {
    let mut balancer = Balancer {
        bins,
        goal,
        holders: items.iter().map(|item| item.pinned.clone()).collect(),
        loads: vec![0; bins.len()],
        group_loads: BTreeMap::new(),
        swaps: vec![vec![BTreeSet::new(); bins.len()]; bins.len()],
        items,
    };
    for (item, pinned) in balancer.holders.clone().into_iter().enumerate() {
        pinned.into_iter().for_each(|bin| balancer.add_load(item, bin, 1));
    }
    // Those that stay go first, so that the others can see where there is room.
    let mut order = Vec::from_iter(0..balancer.items.len());
    order.sort_by_key(|item| {
        let Item { present, allowed, count, .. } = &balancer.items[*item];
        present.iter().filter(|bin| allowed.contains(bin)).count() != *count
    });
    order.into_iter().for_each(|item| balancer.place(item));
    while let Some(chain) = balancer.best_chain() {
        chain.into_iter().for_each(|(item, from, to)| balancer.swap(item, from, to));
    }
    balancer.holders
}

struct Balancer<'a> {
    bins: &'a [Bin],
    goal: Goal,
    items: Vec<Item>,
    /// Each item's bins, the pinned ones first.
    holders: Vec<Vec<usize>>,
    loads: Vec<usize>,
    /// By group and bin.
    group_loads: BTreeMap<(usize, usize), isize>,
    /// The ways to shift one unit of load, by the bin that it leaves and the bin that it enters.
    swaps: Vec<Vec<BTreeSet<Swap>>>,
}

impl Balancer<'_> {
    /// What it costs an item to be in `bin`, given its bins other than `without`.
    fn item_cost(&self, item: usize, bin: usize, without: Option<usize>) -> Cost {
        let others = self.holders[item].iter().filter(|other| Some(**other) != without);
        let crowding = others.filter(|it| self.bins[**it].rack == self.bins[bin].rack).count();
        let copies = usize::from(!self.items[item].present.contains(&bin));
        Cost::new(self.goal, [crowding, 0, copies, 0])
    }

    /// Each item that a bin takes costs more than the one before, which is what evens them out.
    fn bin_cost(&self, bin: usize, load: usize) -> Cost {
        Cost::new(self.goal, [0, load, 0, self.bins[bin].other_load])
    }

    fn group_load(&self, item: usize, bin: usize) -> isize {
        self.group_loads.get(&(self.items[item].group, bin)).copied().unwrap_or(0)
    }

    fn add_load(&mut self, item: usize, bin: usize, change: isize) {
        self.loads[bin] = self.loads[bin].strict_add_signed(change);
        *self.group_loads.entry((self.items[item].group, bin)).or_default() += change;
    }

    fn free_bins(&self, item: usize) -> impl Iterator<Item = usize> {
        let allowed = self.items[item].allowed.iter().copied();
        allowed.filter(move |bin| !self.holders[item].contains(bin))
    }

    fn place(&mut self, item: usize) {
        for _ in 0..self.items[item].count {
            let cost = |bin: &usize| {
                let (own, shared) =
                    (self.item_cost(item, *bin, None), self.bin_cost(*bin, self.loads[*bin]));
                (own, self.group_load(item, *bin), shared)
            };
            let bin = self.free_bins(item).min_by_key(cost).expect("enough bins are allowed");
            self.holders[item].push(bin);
            self.add_load(item, bin, 1);
        }
        self.offer(item);
    }

    fn swaps_of(&self, item: usize) -> Vec<(usize, usize, Swap)> {
        let mut swaps = Vec::new();
        for &from in &self.holders[item][self.items[item].pinned.len()..] {
            let saved = self.item_cost(item, from, Some(from));
            let is_first = self.items[item].present.first() == Some(&from);
            swaps.extend(self.free_bins(item).map(|to| {
                let cost = self.item_cost(item, to, Some(from)) - saved + ONE_SWAP;
                (from, to, (cost, is_first, self.items[item].turn, item))
            }));
        }
        swaps
    }

    fn offer(&mut self, item: usize) {
        for (from, to, swap) in self.swaps_of(item) {
            self.swaps[from][to].insert(swap);
        }
    }

    fn swap(&mut self, item: usize, from: usize, to: usize) {
        for (from, to, swap) in self.swaps_of(item) {
            self.swaps[from][to].remove(&swap);
        }
        self.holders[item].iter_mut().filter(|bin| **bin == from).for_each(|bin| *bin = to);
        self.add_load(item, from, -1);
        self.add_load(item, to, 1);
        self.offer(item);
    }

    /// The chain that saves most, if any saves something, as items with their old and new bins.
    ///
    /// This is Bellman-Ford from all bins at once. It ends because no cycle of swaps saves
    /// anything: none does at first, and taking only cheapest chains keeps it so.
    fn best_chain(&self) -> Option<Vec<(usize, usize, usize)>> {
        let all = || 0..self.bins.len();
        let mut costs: Vec<_> =
            all().map(|bin| Cost::default() - self.bin_cost(bin, self.loads[bin])).collect();
        let mut steps = vec![None; self.bins.len()];
        let mut has_improved = true;
        while std::mem::take(&mut has_improved) {
            for (from, to) in all().flat_map(|from| all().map(move |to| (from, to))) {
                if let Some(&(cost, ..)) = self.swaps[from][to].first()
                    && costs[from] + cost < costs[to]
                {
                    (costs[to], steps[to]) = (costs[from] + cost, Some((from, to)));
                    has_improved = true;
                }
            }
        }
        let totals = all().map(|bin| (costs[bin] + self.bin_cost(bin, self.loads[bin] + 1), bin));
        let (_, last) = totals.min().filter(|(total, _)| *total < Cost::default())?;
        let chain = std::iter::successors(steps[last], |(from, _)| steps[*from]);
        Some(chain.map(|(from, to)| (self.best_item(from, to), from, to)).collect())
    }

    fn best_item(&self, from: usize, to: usize) -> usize {
        let swaps = &self.swaps[from][to];
        let cheapest = swaps.iter().take_while(|swap| Some(swap.0) == swaps.first().map(|it| it.0));
        let items = cheapest.take(MAX_COMPARED_SWAPS).map(|(.., item)| *item);
        let best =
            items.min_by_key(|item| self.group_load(*item, to) - self.group_load(*item, from));
        best.expect("a chain is made of swaps")
    }
}
