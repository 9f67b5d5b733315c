use std::ffi::{CStr, CString, c_void};
use std::process::Command;

use crate::common::project::scratch;
use crate::common::{Case, at_line, output};
use crate::{block, cases, churn, loading, show_heap, under_load};

pub const CASES: &[Case] =
    cases![loading::libraries_loaded_in_turn_at_one_address_unwind, loading::loading_races_with_sampling];

/// A C library whose `call` calls its argument from a frame of `frame` bytes.
fn library(frame: usize) -> CString {
    let folder = scratch(&format!("library-{}-{frame}", std::process::id()));
    let source =
        format!("void call(void (*f)(void)) {{ volatile char pad[{frame}]; pad[0] = 1; f(); pad[1] = pad[0]; }}");
    std::fs::write(folder.join("lib.c"), source).unwrap();
    output(
        Command::new("cc")
            .args("-shared -fPIC -O2 -fomit-frame-pointer lib.c -o lib.so".split(' '))
            .current_dir(&folder),
    )
    .ok();
    CString::new(folder.join("lib.so").into_os_string().into_encoded_bytes()).unwrap()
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

fn loading_races_with_sampling() {
    extern "C" fn allocate() {
        churn();
    }
    let (first, second) = (library(1000), library(3000));
    under_load(&[&churn, &show_heap, &|| call_through(&second, allocate)], || {
        (0..100).for_each(|_| call_through(&first, allocate))
    });
}
