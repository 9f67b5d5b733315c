use std::ffi::{CStr, CString, c_void};

use crate::common::{Case, at_line, c_library};
use crate::{block, cases, churn, loading, show_heap, under_load};

pub const CASES: &[Case] = cases![
    loading::libraries_loaded_in_turn_at_one_address_unwind,
    loading::each_library_has_its_own_names,
    loading::a_realigned_frame_is_unwound,
    loading::loading_races_with_sampling,
    loading::a_constructor_may_join_a_thread_that_allocates
];

/// A C library whose `call` calls its argument from a frame of `frame` bytes.
fn library(frame: usize) -> CString {
    let source =
        format!("void call(void (*f)(void)) {{ volatile char pad[{frame}]; pad[0] = 1; f(); pad[1] = pad[0]; }}");
    compile(&frame.to_string(), &source)
}

fn compile(name: &str, source: &str) -> CString {
    CString::new(c_library(name, source, "-g").into_os_string().into_encoded_bytes()).unwrap()
}

fn call_through(library: &CStr, callback: extern "C" fn()) {
    // SAFETY: `call` has this type, and the library is closed only after it returns.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null());
        std::mem::transmute::<*mut c_void, extern "C" fn(extern "C" fn())>(libc::dlsym(handle, c"call".as_ptr()))(
            callback,
        );
        libc::dlclose(handle);
    }
}

const LINE: u32 = line!() + 2;
extern "C" fn leak() {
    block!(100_000).leak();
}

/// The two have the same layout and frames of different sizes, so a rule kept
/// from one would lose the way in the other.
fn libraries_loaded_in_turn_at_one_address_unwind() {
    let libraries = [library(1000), library(3000)];
    for library in libraries.iter().cycle().take(6) {
        call_through(library, leak);
    }
    let snapshot = heaptally::snapshot();
    let sites = at_line(snapshot.sites(), LINE);
    assert_eq!(sites.iter().map(|site| site.live_blocks().value).sum::<f64>(), 6.0);
    for site in sites {
        assert!(
            site.frames().iter().any(|frame| frame.function().is_some_and(|name| name.ends_with("call_through"))),
            "{site:#}"
        );
    }
}

fn has_function(frames: &[heaptally::Frame], name: &str) -> bool {
    frames.iter().any(|frame| frame.function().is_some_and(|function| function.ends_with(name)))
}

/// All three are loaded at one address, after symbols were first resolved. The last is gone before anyone looks.
fn each_library_has_its_own_names() {
    extern "C" fn leak_and_look() {
        leak();
        show_heap();
    }
    let names = ["in_a", "in_b", "in_c"];
    let libraries = names.map(|name| {
        let inner = format!("__attribute__((noinline)) static int {name}(void (*f)(void)) {{ f(); return 1; }}");
        compile(name, &format!("{inner} volatile int last; void call(void (*f)(void)) {{ last = {name}(f); }}"))
    });
    let _kept = block!(1 << 20);
    show_heap();
    for (library, callback) in libraries.iter().zip([leak_and_look, leak_and_look, leak]) {
        call_through(library, callback);
    }
    let mut buffers = heaptally::snapshot().buffers().to_vec();
    buffers.retain(|buffer| buffer.size() == 100_000);
    buffers.sort_by_key(|buffer| std::cmp::Reverse(buffer.age()));
    let seen = Vec::from_iter(buffers.iter().map(|buffer| names.map(|name| has_function(buffer.frames(), name))));
    assert_eq!(seen, [[true, false, false], [false, true, false], [false; 3]]);
}

fn a_realigned_frame_is_unwound() {
    let source = "volatile int size = 99;
        void call(void (*f)(void)) {
            volatile char fixed[64] __attribute__((aligned(64))), varying[size];
            fixed[0] = varying[0] = 1;
            f();
            fixed[1] = varying[0];
        }";
    call_through(&compile("realigned", source), leak);
    let snapshot = heaptally::snapshot();
    let site = at_line(snapshot.sites(), LINE)[0];
    assert!(has_function(site.frames(), "a_realigned_frame_is_unwound"), "{site:#}");
}

fn loading_races_with_sampling() {
    extern "C" fn allocate() {
        churn();
    }
    let (first, second) = (library(1000), library(3000));
    under_load(&[&churn, &show_heap, &|| call_through(&second, allocate)], || {
        (0..100).for_each(|_| call_through(&first, allocate))
    });
}

/// The loader's lock is held meanwhile, so the new thread must not need it.
fn a_constructor_may_join_a_thread_that_allocates() {
    let source = format!(
        "#include <pthread.h>
        static void *body(void *unused) {{ ((void (*)(void)){:p})(); return 0; }}
        __attribute__((constructor)) static void start(void) {{ pthread_t t; pthread_create(&t, 0, body, 0); pthread_join(t, 0); }}
        void call(void (*f)(void)) {{ f(); }}",
        leak as extern "C" fn(),
    );
    call_through(&compile("constructor", &source), leak);
    assert_eq!(
        at_line(heaptally::snapshot().sites(), LINE).iter().map(|site| site.live_blocks().value).sum::<f64>(),
        2.0
    );
}
