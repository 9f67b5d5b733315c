//! Goes through values, and claims the blocks that they point to.

use super::heap::{Claim, Request, in_spare_units};
use super::labels::Label;
use super::queue::{Piece, Rank, Source, Task, Trust};
use super::shape::{Hold, Pointer, Shape, View, WORD};
use super::spans::{Reading, Span};
use super::walk::Walk;
use crate::owners::dwarf::types::TypeId;
use crate::owners::graph::{NONE, Node};
use crate::owners::type_names;

/// The most bytes in the block that the `Bytes` of one buffer share.
const MAX_HEADER: usize = 64;

impl Walk<'_, '_> {
    /// Does the jobs of at least this rank, and those that they lead to.
    pub(super) fn run_down_to(&mut self, least: Rank) {
        while let Some(jobs) = self.queue.next_batch(least).filter(|_| self.memory.error.is_none()) {
            for (piece, source) in jobs {
                match piece.task {
                    Task::Values => self.follow_values(piece, source),
                    Task::Table => self.follow_table(piece, source),
                    Task::TreeNode => self.follow_tree_node(piece, source),
                    Task::Words => self.follow_words(piece.address, piece.count, source),
                    Task::Doubtful(has_own_label) => self.follow_if_valid(piece, has_own_label, source),
                    Task::Target(hold, trust) => self.follow_target(piece, hold, trust, source),
                    Task::Guess => self.guess(piece.address, source),
                }
            }
        }
    }

    fn follow(&mut self, shape: &Shape, at: usize, source: Source) {
        let (reading, pointer) = match shape {
            Shape::Task if self.heap.deduced.is_some() => return self.task_addresses.push(self.memory.word(at)),
            Shape::Nothing | Shape::Task => return,
            Shape::Parts(parts) => {
                for part in parts {
                    let label = part.name.map_or(source.label, |name| self.found.labels.enter(source.label, name));
                    let (at, source) = (at.wrapping_add(part.offset), Source { label, ..source });
                    match *part.shape {
                        Shape::Doubtful(ty) => self.push_doubtful(at, ty, part.name.is_some(), source),
                        ref shape => self.follow(shape, at, source),
                    }
                }
                return;
            }
            Shape::Choice(tag, variants) => {
                let variant = self.variant(*tag, variants.iter().map(|it| it.0), at);
                return variant.into_iter().for_each(|variant| self.follow(&variants[variant].1, at, source));
            }
            &Shape::Array(ty, count) => {
                return self.follow_values(Piece { task: Task::Values, address: at, count, ty }, source);
            }
            &Shape::Doubtful(ty) => return self.push_doubtful(at, ty, false, source),
            &Shape::Words(len) => return self.follow_words(at, len, source),
            Shape::Pointer(pointer) => return self.follow_pointer(pointer, at, source),
            Shape::View(view) => return self.follow_view(view, at, source),
            Shape::List(list) => match self.inline_values(list, at) {
                Some(values) => return self.follow_values(values, source),
                None => (self.span_of_list(list, at), list.pointer),
            },
            Shape::Table(table) => (self.span_of_table(table, at), table.control),
            Shape::Tree(tree) => (self.span_of_tree(tree, at), tree.root),
        };
        if !self.own(reading, source) {
            self.follow_words(at.wrapping_add(pointer), WORD, source);
        }
    }

    pub(super) fn follow_values(&mut self, Piece { address, count, ty, .. }: Piece, source: Source) {
        let (shape, size) = (self.shapes.of(ty), self.shapes.types.get(ty).size);
        if !shape.is_nothing() {
            (0..count).for_each(|index| self.follow(&shape, address.wrapping_add(index * size), source));
        }
    }

    fn follow_table(&mut self, Piece { address: control, count, ty, .. }: Piece, source: Source) {
        let (shape, size) = (self.shapes.of(ty), self.shapes.types.get(ty).size);
        // The last slot has the lowest address. A full slot's control byte is below 128.
        let is_full: Vec<bool> = self.memory.bytes(control, count).into_iter().map(|byte| byte < 128).collect();
        (0..count)
            .rev()
            .filter(|&slot| is_full[slot])
            .for_each(|slot| self.follow(&shape, control - (slot + 1) * size, source));
    }

    fn follow_tree_node(&mut self, Piece { address, count: height, ty, .. }: Piece, source: Source) {
        let Shape::Tree(tree) = *self.shapes.of(ty) else { return };
        let count = (self.memory.number(address + tree.leaf_len, 2) as usize).min(tree.max_len);
        for (offset, ty) in tree.columns {
            self.follow_values(Piece { task: Task::Values, address: address + offset, count, ty }, source);
        }
        let children = address + self.shapes.types.get(tree.leaf).size;
        for index in (0..=count).filter(|_| height > 0) {
            let child = self.memory.word(children + index * WORD);
            self.own(Some(Some(self.span_of_node(&tree, child, height - 1))), source);
        }
    }

    pub(super) fn push_doubtful(&mut self, address: usize, ty: TypeId, has_own_label: bool, source: Source) {
        // Of two values of one type, the one on a stack is the likelier to have been moved.
        let rank = Rank::Doubtful(2 * self.shapes.height(ty) + u32::from(!self.is_local(address, source)));
        self.queue.push(rank, Piece { task: Task::Doubtful(has_own_label), address, count: 1, ty }, source);
    }

    /// Whether the value at `at` is in a local variable.
    fn is_local(&self, at: usize, source: Source) -> bool {
        let places = self.heap.places;
        self.is_root(source)
            && !places.statics.iter().chain(places.threads.iter().map(|it| &it.locals)).any(|it| it.contains(&at))
    }

    fn follow_if_valid(&mut self, value: Piece, has_own_label: bool, source: Source) {
        let is_new = !self.is_root(source) || self.seen_on_stack.insert((value.address, value.ty));
        if is_new && self.check(&self.shapes.of(value.ty), value.address, u32::from(self.is_root(source))).is_some() {
            self.follow_values(value, source);
        } else if has_own_label {
            self.found.labels.values[source.label as usize] -= 1;
        }
    }

    fn follow_pointer(&mut self, pointer: &Pointer, at: usize, source: Source) {
        let mut target = self.target(pointer, at);
        let rank = match pointer.hold {
            _ if target.address < 1 << 16 => return,
            Hold::Owned if self.own(self.span_of_target(target, Hold::Owned), source) => return,
            Hold::Owned => return self.push_guess(target.address, source),
            _ if pointer.is_last_resort => Rank::LastResort,
            Hold::Shared if self.is_local(at, source) => {
                target.task = Task::Target(Hold::Shared, Trust::Unsure);
                Rank::Sure
            }
            Hold::Shared => Rank::Sure,
            Hold::Borrowed if self.is_root(source) && target.count == 1 && self.heap.is_on_stack(target.address) => {
                return self.push_doubtful(target.address, target.ty, false, source);
            }
            // Without a whole list of blocks, nothing tells a block from a part of one.
            Hold::Borrowed if self.heap.deduced.is_some() => return,
            _ if self.heap.is_claimed(target.address) => return,
            Hold::Raw if !self.is_root(source) => Rank::Raw(self.shapes.height(target.ty)),
            _ => Rank::Borrowed(self.shapes.height(target.ty)),
        };
        self.queue.push(rank, target, source);
    }

    fn follow_target(&mut self, target: Piece, hold: Hold, trust: Trust, source: Source) {
        if hold == Hold::Shared {
            if !self.hold_shared(target, trust, source) {
                self.push_guess(target.address, source);
            }
            return;
        }
        if self.heap.is_claimed(target.address) {
            return;
        }
        // Nothing vouches for this pointer, so the value behind it must be valid.
        let reading = self.span_of_target(target, hold);
        let fits = reading.flatten().is_some_and(|span| self.is_free_for(span.request));
        if fits && (target.count != 1 || self.check(&self.shapes.of(target.ty), target.address, 0).is_some()) {
            self.own(reading, source);
            return;
        }
        // `Arc::into_raw` gives the address of the value, which follows the counts.
        let counts = Piece {
            address: target.address.wrapping_sub((2 * WORD).max(self.shapes.types.get(target.ty).align)),
            ..target
        };
        if !(self.heap.deduced.is_none() && self.hold_shared(counts, Trust::Unsure, source)) {
            self.push_guess(target.address, source);
        }
    }

    pub(super) fn is_free_for(&self, request: Request) -> bool {
        self.heap.fitting(request).is_some_and(|node| self.heap.claim_of(node) == Claim::Unclaimed)
    }

    /// Claims the block that a value has to itself. Returns whether the value was right about it.
    fn own(&mut self, reading: Reading, source: Source) -> bool {
        let Some(Some(span)) = reading else { return reading.is_some() };
        let Some(node) = self.heap.fitting(span.request).filter(|&node| self.heap.claim_of(node) == Claim::Unclaimed)
        else {
            return false;
        };
        let entries = span.entries.filter(|&(ty, _)| self.is_container_of(source.label, ty)).map_or(0, |(_, len)| len);
        let claim =
            Claim::Owned { entries: u32::try_from(entries).unwrap_or(u32::MAX), spare: in_spare_units(span.spare) };
        self.fill(node, &span, claim, source);
        true
    }

    /// Claims a block for a span, and queues what is in it.
    pub(super) fn fill(&mut self, node: Node, span: &Span, claim: Claim, source: Source) -> Node {
        let inside = self.claim(node, span.request.start, span.request.size, claim, source);
        self.count(span.counted_as.0, span.counted_as.1, span.request.size);
        span.contents.into_iter().flatten().for_each(|piece| self.push_contents(piece, inside));
        inside.node
    }

    /// Claims the block of an `Rc` or an `Arc`, none of whose `strong` references has been met for sure.
    pub(super) fn fill_unheld(&mut self, node: Node, span: &Span, strong: u32, label: Label) -> Node {
        let node = self.fill(
            node,
            span,
            Claim::Shared { ty: span.counted_as.0, unseen: strong },
            Source { node: NONE, label },
        );
        self.found.unheld.insert(node);
        node
    }

    /// Meets one reference to an `Rc` or an `Arc`. Returns whether there is one at the target.
    fn hold_shared(&mut self, target: Piece, trust: Trust, source: Source) -> bool {
        let Some(span) = self.span_of_target(target, Hold::Shared).flatten() else { return false };
        let Some(node) = self.heap.fitting(span.request) else { return false };
        match self.heap.claim_of(node) {
            Claim::Unclaimed => {
                let Some(strong) = self.strong_count(target.address) else { return false };
                if trust == Trust::Unsure {
                    let node = self.fill_unheld(node, &span, strong, source.label);
                    self.found.unsure_edges.push((source, node));
                } else {
                    self.fill(node, &span, Claim::Shared { ty: target.ty, unseen: strong - 1 }, source);
                }
            }
            Claim::Shared { .. } if trust == Trust::Unsure => self.found.unsure_edges.push((source, node)),
            // A reference beyond the strong count is a stale copy.
            Claim::Shared { ty, unseen: unseen @ 1.. } => {
                self.heap.records[node as usize].claim = Claim::Shared { ty, unseen: unseen - 1 };
                if trust == Trust::Sure {
                    self.share(node, source);
                }
            }
            _ => {}
        }
        true
    }

    fn follow_view(&mut self, view: &View, at: usize, source: Source) {
        let offsets = [view.pointer, view.len, view.capacity, view.header];
        let [first, len, capacity, header] = offsets.map(|offset| self.memory.word(at.wrapping_add(offset)));
        let header = self.heap.around(header).filter(|(_, block)| block.start == header && block.len() <= MAX_HEADER);
        // An empty view may point just past its buffer.
        let inside = if capacity == 0 && header.is_some() { first.wrapping_sub(1) } else { first };
        let Some((node, block)) =
            self.heap.around(inside).filter(|(_, block)| len <= capacity && capacity <= block.end - first)
        else {
            let request = Request { start: first, size: capacity, align: 1, may_shrink: false };
            self.own(
                Some(Some(Span {
                    request,
                    counted_as: (view.itself, 1),
                    entries: None,
                    spare: 0,
                    contents: [None; 2],
                })),
                source,
            );
            return;
        };
        let (mut holder, mut size) = (source, first + capacity - block.start);
        if let Some((header, words)) = header.filter(|header| header.0 != node) {
            match self.heap.claim_of(header) {
                Claim::Unclaimed => {
                    holder = self.claim(
                        header,
                        words.start,
                        words.len(),
                        Claim::Shared { ty: view.itself, unseen: 0 },
                        source,
                    )
                }
                Claim::Shared { ty, .. } if ty == view.itself => self.share(header, source),
                _ => return,
            }
            // One of its words is the buffer's capacity.
            let sizes = words.step_by(WORD).map(|address| self.memory.word(address));
            size = sizes.filter(|it| (size..=block.len()).contains(it)).max().unwrap_or(block.len());
        }
        match self.heap.claim_of(node) {
            Claim::Unclaimed => {
                self.claim(node, block.start, size, Claim::Viewed { spare: in_spare_units(size - capacity) }, holder);
                self.count(view.itself, 1, size);
            }
            Claim::Viewed { spare } => {
                self.heap.records[node as usize].claim =
                    Claim::Viewed { spare: spare.saturating_sub(in_spare_units(capacity)) };
            }
            _ => {}
        }
    }

    /// Whether a container of `element` has the entries of the label's own type, and is not one within those.
    fn is_container_of(&mut self, label: Label, element: TypeId) -> bool {
        let (shapes, tree) = (self.shapes, &self.found.labels.tree);
        *self.is_labels_container.entry((label, element)).or_insert_with(|| {
            let (outer, element) =
                (shapes.types.full_name(shapes.names.of(tree, label).ty), shapes.types.full_name(element));
            let (outer, element) =
                (type_names::short(type_names::without_wrappers(&outer)), type_names::short(&element));
            let (container, arguments) = type_names::split(&outer);
            let is_pair = element.starts_with('(') || element.starts_with("BTreeMap<");
            match arguments[..] {
                [only] if only == element || only == format!("[{element}]") => true,
                [key, ..] if container.ends_with("Set") => is_pair && element.contains(key),
                [key, value, ..] => is_pair && element.contains(key) && element.contains(value),
                _ => false,
            }
        })
    }
}
