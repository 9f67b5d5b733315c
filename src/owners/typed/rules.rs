//! The containers whose layout does not say what they own. To add one, add a row to `RULES`.
//!
//! A rule returns `None` if the type is not laid out as it expects. The value's words are then only guessed at.

use std::rc::Rc;

use super::shape::{Hold, List, Pointer, Shape, Table, Tree, View, WORD};
use crate::owners::dwarf::types::{Layout, Member, TypeId, Types};

pub(super) type Rule = fn(&Subject<'_, '_>) -> Option<Shape>;

/// Each type's crate, one of its modules or nothing, and its name.
const RULES: &[(&str, &str, &str, Rule)] = &[
    ("alloc", "vec", "Vec", |it| Some(Shape::List(list(it, "cap", it.parameter("T")?)?))),
    ("alloc", "string", "String", |it| Some(Shape::List(list(it, "cap", it.member("vec")?.parameter("T")?)?))),
    ("alloc", "vec_deque", "VecDeque", ring),
    ("alloc", "btree", "BTreeMap", tree),
    ("alloc", "rc", "Rc", counted),
    ("alloc", "sync", "Arc", counted),
    ("alloc", "", "Weak", nothing),
    ("hashbrown", "raw", "RawTable", table),
    ("smallvec", "", "SmallVec", small_list),
    ("ndarray", "", "OwnedRepr", |it| Some(Shape::List(list(it, "capacity", it.parameter("A")?)?))),
    // The scratch memory of gemm, which multiplies candle's matrices.
    ("dyn_stack", "", "MemBuffer", |it| Some(Shape::List(list(it, "len", it.member("ptr")?.parameter("T")?)?))),
    ("bytes", "", "Bytes", |it| view(it, "len")),
    ("bytes", "", "BytesMut", |it| view(it, "cap")),
    ("crossbeam_epoch", "", "Atomic", tagged),
    // The messages in a channel belong to its receiver.
    ("std", "counter", "Sender", sender),
    ("crossbeam_channel", "counter", "Sender", sender),
    ("tokio", "chan", "Tx", sender),
    ("async_channel", "", "Sender", sender),
    ("flume", "", "Sender", sender),
];

pub(super) fn find(path: &[&str], name: &str) -> Option<Rule> {
    let is_in =
        |krate: &str, module: &str| path.first() == Some(&krate) && (module.is_empty() || path.contains(&module));
    RULES.iter().find(|rule| rule.2 == name && is_in(rule.0, rule.1)).map(|rule| rule.3)
}

/// The type that a rule is applied to, or one of its members.
#[derive(Clone, Copy)]
pub(super) struct Subject<'s, 'a> {
    pub(super) types: &'s Types<'a>,
    pub(super) shape_of: &'s dyn Fn(TypeId) -> Rc<Shape>,
    pub(super) ty: TypeId,
    pub(super) offset: usize,
}

impl Subject<'_, '_> {
    /// The outermost member with this name, at any depth.
    fn member(&self, name: &str) -> Option<Self> {
        let Member { offset, ty, .. } = self.types.find(self.ty, name)?;
        Some(Self { ty, offset: self.offset + offset, ..*self })
    }

    /// The offset of such a member, if it is one word.
    fn word(&self, name: &str) -> Option<usize> {
        self.member(name).filter(|it| self.types.get(it.ty).size == WORD).map(|it| it.offset)
    }

    fn parameter(&self, name: &str) -> Option<TypeId> {
        self.types.get(self.ty).parameter(name)
    }

    fn pointer(&self) -> Option<Pointer> {
        Some((self.shape_of)(self.ty).only_pointer()?.moved(self.offset))
    }
}

fn nothing(_: &Subject<'_, '_>) -> Option<Shape> {
    Some(Shape::Nothing)
}

fn list(it: &Subject<'_, '_>, capacity: &str, element: TypeId) -> Option<List> {
    let (pointer, capacity, len) = (it.word("ptr")?, it.word(capacity)?, it.word("len")?);
    Some(List { pointer, capacity, len, head: None, inline: None, element, itself: it.ty })
}

fn ring(it: &Subject<'_, '_>) -> Option<Shape> {
    Some(Shape::List(List { head: Some(it.word("head")?), ..list(it, "cap", it.parameter("T")?)? }))
}

/// Its data is an enum or a union, depending on a feature.
fn small_list(it: &Subject<'_, '_>) -> Option<Shape> {
    let Layout::Array(element, count) = it.types.get(it.parameter("A")?).layout else { return None };
    let (pointer, len, inline) = match it.member("heap") {
        Some(heap) => (heap.word("__0")?, heap.word("__1")?, it.member("inline")?),
        None => (it.word("ptr")?, it.word("len")?, it.member("__0")?),
    };
    let (capacity, inline) = (it.word("capacity")?, Some((inline.offset, count)));
    Some(Shape::List(List { pointer, capacity, len, head: None, inline, element, itself: it.ty }))
}

fn table(it: &Subject<'_, '_>) -> Option<Shape> {
    let (control, mask, len) = (it.word("ctrl")?, it.word("bucket_mask")?, it.word("items")?);
    Some(Shape::Table(Table { control, mask, len, element: it.parameter("T")? }))
}

fn tree(it: &Subject<'_, '_>) -> Option<Shape> {
    let (root, height, len) = (it.member("node")?.pointer()?, it.word("height")?, it.word("length")?);
    let leaf = Subject { ty: root.pointee, offset: 0, ..*it };
    let (keys, leaf_len) =
        (leaf.member("keys")?, leaf.member("len").filter(|len| it.types.get(len.ty).size == 2)?.offset);
    let Layout::Array(_, max_len @ ..1000) = it.types.get(keys.ty).layout else { return None };
    let columns = [(keys.offset, it.parameter("K")?), (leaf.member("vals")?.offset, it.parameter("V")?)];
    Some(Shape::Tree(Tree { root: root.offset, height, len, itself: it.ty, leaf: leaf.ty, leaf_len, max_len, columns }))
}

fn counted(it: &Subject<'_, '_>) -> Option<Shape> {
    let pointer = it.member("ptr")?.pointer()?;
    let inner = Subject { ty: pointer.pointee, offset: 0, ..*it };
    // Whatever the value is called, it follows the counts.
    let value = it.types.get(inner.ty).members().pop().filter(|_| inner.word("strong") == Some(0))?;
    Some(Shape::Pointer(Pointer { hold: Hold::Shared, pointee: value.ty, ..pointer }))
}

fn view(it: &Subject<'_, '_>, capacity: &str) -> Option<Shape> {
    let (pointer, len, capacity, header) = (it.word("ptr")?, it.word("len")?, it.word(capacity)?, it.word("data")?);
    Some(Shape::View(View { pointer, len, capacity, header, itself: it.ty }))
}

fn tagged(it: &Subject<'_, '_>) -> Option<Shape> {
    let pointer = Pointer::new(Hold::Raw, it.parameter("T")?).moved(it.word("data")?);
    Some(Shape::Pointer(Pointer { is_tagged: true, ..pointer }))
}

fn sender(it: &Subject<'_, '_>) -> Option<Shape> {
    let mut members = it.types.get(it.ty).members().into_iter();
    let pointer = members.find_map(|member| Subject { ty: member.ty, offset: member.offset, ..*it }.pointer())?;
    Some(Shape::Pointer(Pointer { is_last_resort: true, ..pointer }))
}
