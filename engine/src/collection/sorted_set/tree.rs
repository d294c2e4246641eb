//! Entries in order: a B+ tree whose branches count the entries under each child, so that ranks
//! are found as quickly as entries.

use std::mem;
use std::ops::Range;

use super::Order;
use super::entry::{Entry, Probe};
use crate::row::prefetch;

/// The most entries in a leaf, or children in a branch. Tests need depth from few entries.
const WIDEST: usize = if cfg!(test) { 8 } else { 48 };
/// A narrower node is joined with a neighbour. The gap to half keeps a node from being split and
/// joined in turn.
const NARROWEST: usize = WIDEST / 4;
/// A leaf grows by this many entries. Doubling would leave a third of it unused.
const LEAF_STEP: usize = 8;
const STRIDE: usize = WIDEST.isqrt() + 1;
const CACHE_LINE_BYTES: usize = 64;

/// A tree, or a part of one. All its leaves are equally deep.
#[derive(Clone)]
pub(super) enum Tree {
    Leaf(Vec<Entry>),
    Branch(Box<Branch>),
}

#[derive(Clone, Default)]
pub(super) struct Branch {
    /// One fewer than the children: each is above all that is left of it, and above nothing else.
    fences: Vec<Entry>,
    counts: Vec<usize>,
    children: Vec<Tree>,
}

impl Default for Tree {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

/// How many of `entries` pass, when those come first. It goes in strides and then one by one:
/// unlike in a binary search, no load has to wait for the one before.
#[inline(always)]
fn search(entries: &[Entry], passes: impl Fn(&Entry) -> bool) -> usize {
    let mut count = 0;
    while entries.get(count + STRIDE - 1).is_some_and(&passes) {
        count += STRIDE;
    }
    while entries.get(count).is_some_and(&passes) {
        count += 1;
    }
    count
}

/// A leaf is seldom in the cache, and an edit goes on to move half of it.
#[inline(always)]
fn search_leaf(entries: &[Entry], passes: impl Fn(&Entry) -> bool) -> usize {
    let Range { start, end } = entries.as_ptr_range();
    (start.addr()..end.addr()).step_by(CACHE_LINE_BYTES).for_each(prefetch);
    search(entries, passes)
}

impl Tree {
    /// Adds an entry that is absent. `probe` equals it.
    pub fn insert(&mut self, probe: &Probe<'_>, entry: Entry) {
        self.insert_below(probe, entry);
        if self.width() > WIDEST {
            let mut root = Branch::default();
            root.counts.push(self.count());
            root.children.push(mem::take(self));
            root.split(0);
            *self = Self::Branch(Box::new(root));
        }
    }

    /// Takes out an entry that is present.
    pub fn remove(&mut self, probe: &Probe<'_>) -> Entry {
        let entry = self.remove_below(probe);
        self.lower_root();
        entry
    }

    /// Removes the entries with these ranks, and shows each to `removed`.
    pub fn drain(&mut self, mut ranks: Range<usize>, removed: &mut dyn FnMut(&Entry)) {
        while !ranks.is_empty() {
            ranks.end -= self.drain_leaf(ranks.start, ranks.len(), removed);
            self.lower_root();
        }
    }

    /// How many entries pass, when those come first.
    #[inline]
    pub fn count_while(&self, passes: impl Fn(&Entry) -> bool) -> usize {
        let (mut node, mut before) = (self, 0);
        loop {
            match node {
                Self::Leaf(entries) => return before + search_leaf(entries, passes),
                Self::Branch(branch) => {
                    let index = search(&branch.fences, &passes);
                    before += branch.counts[..index].iter().sum::<usize>();
                    node = &branch.children[index];
                }
            }
        }
    }

    /// The entries with the first of `ranks` in this order, and as many more as its leaf has.
    pub fn run(&self, ranks: &Range<usize>, order: Order) -> &[Entry] {
        let mut rank = if order == Order::Rising { ranks.start } else { ranks.end - 1 };
        let mut node = self;
        loop {
            match (node, order) {
                (Self::Leaf(entries), Order::Rising) => {
                    return &entries[rank..entries.len().min(rank + ranks.len())];
                }
                (Self::Leaf(entries), Order::Falling) => {
                    return &entries[(rank + 1).saturating_sub(ranks.len())..=rank];
                }
                (Self::Branch(branch), _) => node = &branch.children[branch.locate(&mut rank)],
            }
        }
    }

    /// Frees the last branch of leaves of a tree that has no other use, and returns its count.
    pub fn shed(&mut self) -> usize {
        if let Self::Branch(branch) = self
            && let Some(last @ Self::Branch(_)) = branch.children.last_mut()
        {
            let freed = last.shed();
            if last.width() == 0 {
                branch.children.pop();
            }
            if branch.children.is_empty() {
                *self = Self::default();
            }
            return freed;
        }
        mem::take(self).count()
    }

    #[inline]
    fn width(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch(branch) => branch.children.len(),
        }
    }

    fn count(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch(branch) => branch.counts.iter().sum(),
        }
    }

    fn insert_below(&mut self, probe: &Probe<'_>, entry: Entry) {
        match self {
            Self::Leaf(entries) => {
                let index = search_leaf(entries, |it| probe.reaches(it));
                if entries.len() == entries.capacity() {
                    entries.reserve_exact(LEAF_STEP);
                }
                entries.insert(index, entry);
            }
            Self::Branch(branch) => {
                let index = search(&branch.fences, |it| probe.reaches(it));
                branch.counts[index] += 1;
                branch.children[index].insert_below(probe, entry);
                if branch.children[index].width() > WIDEST {
                    branch.split(index);
                }
            }
        }
    }

    fn remove_below(&mut self, probe: &Probe<'_>) -> Entry {
        match self {
            Self::Leaf(entries) => entries.remove(search_leaf(entries, |it| probe.reaches(it)) - 1),
            Self::Branch(branch) => {
                let index = search(&branch.fences, |it| probe.reaches(it));
                let entry = branch.children[index].remove_below(probe);
                branch.lost(index, 1);
                entry
            }
        }
    }

    /// Removes up to `most` entries from `rank` to the end of its leaf, and returns how many.
    fn drain_leaf(
        &mut self,
        mut rank: usize,
        most: usize,
        removed: &mut dyn FnMut(&Entry),
    ) -> usize {
        match self {
            Self::Leaf(entries) => {
                let end = entries.len().min(rank + most);
                entries.drain(rank..end).for_each(|entry| removed(&entry));
                end - rank
            }
            Self::Branch(branch) => {
                let index = branch.locate(&mut rank);
                let count = branch.children[index].drain_leaf(rank, most, removed);
                branch.lost(index, count);
                count
            }
        }
    }

    #[inline]
    fn lower_root(&mut self) {
        if let Self::Branch(root) = self
            && let [only] = &mut root.children[..]
        {
            *self = mem::take(only);
        }
    }
}

impl Branch {
    /// The child that holds `rank`, which becomes the rank within that child.
    #[inline]
    fn locate(&self, rank: &mut usize) -> usize {
        let mut index = 0;
        while *rank >= self.counts[index] {
            *rank -= self.counts[index];
            index += 1;
        }
        index
    }

    #[inline]
    fn lost(&mut self, index: usize, count: usize) {
        self.counts[index] -= count;
        if self.children[index].width() < NARROWEST {
            self.join(index.saturating_sub(1));
        }
    }

    /// Makes two children of one.
    #[cold]
    fn split(&mut self, index: usize) {
        let half = self.children[index].width() / 2;
        let (fence, right) = match &mut self.children[index] {
            Tree::Leaf(left) => {
                let right = left.split_off(half);
                // An allocator may keep the whole of a block that is shrunk, so this half moves too.
                let mut moved = Vec::with_capacity(half);
                moved.append(left);
                *left = moved;
                (Entry::between(&left[half - 1], &right[0]), Tree::Leaf(right))
            }
            Tree::Branch(left) => {
                let right = Self {
                    fences: left.fences.split_off(half),
                    counts: left.counts.split_off(half),
                    children: left.children.split_off(half),
                };
                (left.fences.remove(half - 1), Tree::Branch(Box::new(right)))
            }
        };
        let count = right.count();
        self.counts[index] -= count;
        self.fences.insert(index, fence);
        self.counts.insert(index + 1, count);
        self.children.insert(index + 1, right);
    }

    /// Makes one child of this one and the next, or two even ones if that would be too wide.
    #[cold]
    fn join(&mut self, index: usize) {
        let (fence, right) = (self.fences.remove(index), self.children.remove(index + 1));
        self.counts[index] += self.counts.remove(index + 1);
        match (&mut self.children[index], right) {
            (Tree::Leaf(left), Tree::Leaf(right)) => {
                *left = mem::take(left).into_iter().chain(right).collect();
            }
            (Tree::Branch(left), Tree::Branch(mut right)) => {
                left.fences.push(fence);
                left.fences.append(&mut right.fences);
                left.counts.append(&mut right.counts);
                left.children.append(&mut right.children);
            }
            _ => unreachable!("all leaves are equally deep"),
        }
        if self.children[index].width() > WIDEST {
            self.split(index);
        }
    }
}

#[cfg(test)]
impl Tree {
    /// Checks the widths and counts. Returns the depth, and the entries that there is room for.
    pub fn audit(&self, is_root: bool) -> (usize, usize) {
        assert!(self.width() <= WIDEST && (is_root || self.width() >= NARROWEST));
        let branch = match self {
            Self::Leaf(entries) => return (1, entries.capacity()),
            Self::Branch(branch) => branch,
        };
        assert!(branch.children.iter().map(Self::count).eq(branch.counts.iter().copied()));
        assert_eq!(branch.fences.len() + 1, branch.children.len());
        let below: Vec<_> = branch.children.iter().map(|child| child.audit(false)).collect();
        assert!(below.iter().all(|(depth, _)| *depth == below[0].0));
        (below[0].0 + 1, below.iter().map(|(_, room)| room).sum())
    }
}
