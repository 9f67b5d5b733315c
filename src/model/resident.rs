//! The process's resident memory, in parts.

/// One use of resident memory. The guide "Why is my process so large?" explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Part {
    /// Rust's live blocks, without the pages of large ones that were never written.
    RustHeap,
    /// C's live blocks. Unless C's allocations are counted, it also has the free pages of C's allocator.
    CHeap,
    /// What the allocators keep beyond the live blocks: free blocks, rounding, and their own records.
    FreePages,
    /// The stacks of running threads, and of ended ones that were not joined.
    ThreadStacks,
    /// Memory from `mmap` that is none of the others, and large statics.
    AnonymousMappings,
    /// The pages of mapped files and of shared memory.
    MappedFiles,
    /// The program and its libraries.
    Code,
    /// heaptally's own memory.
    Heaptally,
}

/// The bytes of each part, in the order of [`Part::ALL`].
pub(crate) type PartSizes = [u64; 8];

impl Part {
    /// Every part. Files store the parts in this order.
    pub const ALL: &[Self] = &[
        Self::RustHeap,
        Self::CHeap,
        Self::FreePages,
        Self::ThreadStacks,
        Self::AnonymousMappings,
        Self::MappedFiles,
        Self::Code,
        Self::Heaptally,
    ];

    /// Its name, such as `thread stacks`.
    pub fn name(self) -> &'static str {
        match self {
            Self::RustHeap => "Rust heap",
            Self::CHeap => "C heap",
            Self::FreePages => "allocator's free pages",
            Self::ThreadStacks => "thread stacks",
            Self::AnonymousMappings => "anonymous mappings",
            Self::MappedFiles => "mapped files",
            Self::Code => "code",
            Self::Heaptally => "heaptally",
        }
    }
}

/// The mappings of one name within a [`Part`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// A file's path, a thread's name, an allocator's name, or an anonymous mapping's name or else its addresses. It is
    /// empty for the stacks of unknown threads.
    pub name: String,
    /// How many mappings or stacks there are.
    pub count: u64,
    /// How many of those stacks are of threads that have ended.
    pub ended: u64,
    /// Their resident bytes.
    pub bytes: u64,
    /// For a mapped file, whether the kernel cannot drop its pages: it is shared memory, or a private copy that was written to.
    pub is_memory_only: bool,
}

/// The process's resident memory, in parts that add up to the kernel's figure.
///
/// `Display` prints the parts on one line. `{resident:#}` gives each part a line, with its largest members.
///
/// See [`resident`](crate::resident) for an example.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resident {
    pub(crate) sizes: PartSizes,
    /// The largest members of each part, largest first.
    pub(crate) members: Vec<(Part, Member)>,
    /// Whether C's allocations were counted.
    pub(crate) counts_c: bool,
    /// Whether Rust's blocks share glibc's heap with C's uncounted ones, so that C's share and the free pages are guesses.
    pub(crate) is_split_guessed: bool,
    /// Whether the kernel may back the largest share of the free pages with huge pages.
    pub(crate) has_huge_pages: bool,
}

impl Resident {
    /// Each part's name and bytes.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, u64)> + Clone + use<> {
        Part::ALL.iter().map(|part| part.name()).zip(self.sizes)
    }

    /// The bytes of one part.
    pub fn bytes(&self, part: Part) -> u64 {
        self.sizes[part as usize]
    }

    /// The resident size, which is the sum of the parts.
    pub fn total(&self) -> u64 {
        self.sizes.iter().fold(0, |sum, bytes| sum.saturating_add(*bytes))
    }

    /// Whether the counters see a part.
    pub(crate) fn is_heap(&self, part: Part) -> bool {
        part == Part::RustHeap || part == Part::CHeap && self.counts_c
    }

    /// The eight largest members of a part, largest first. The two heaps and heaptally have none.
    pub fn members(&self, part: Part) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |(of, _)| *of == part).map(|(_, member)| member)
    }
}
