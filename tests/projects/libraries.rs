//! heaptally inside shared libraries that a C program loads.

use std::process::Command;
use std::time::Duration;

use crate::common::project::Project;
use crate::common::{output, run};

const LIBRARY: &str = "heaptally::install!();
#[unsafe(no_mangle)]
pub extern \"C\" fn leak() -> u64 {
    std::hint::black_box(vec![1_u8; 100_000]).leak();
    let snapshot = heaptally::snapshot();
    snapshot.sites().iter().filter(|site| site.location().and_then(|at| at.line()) == Some(4)).map(|site| site.live_blocks().value as u64).sum()
}";

/// Each thread ends after it has closed both libraries.
const HOST: &str = r#"#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
static unsigned long blocks[2];
static void *use_both(void *paths) {
    for (int i = 0; i < 2; i++) {
        void *library = dlopen(((char **)paths)[i], RTLD_NOW);
        if (!library) { puts(dlerror()); exit(1); }
        blocks[i] = ((unsigned long (*)(void))dlsym(library, "leak"))();
        dlclose(library);
    }
    return 0;
}
int main(int argc, char **argv) {
    for (int round = 0; round < 200; round++) {
        pthread_t thread;
        pthread_create(&thread, 0, use_both, argv + 1);
        pthread_join(thread, 0);
    }
    printf("%lu %lu", blocks[0], blocks[1]);
}"#;

fn load_and_unload(name: &str, features: &str) {
    let project = Project::with_features(name, features, "[lib]\ncrate-type = [\"cdylib\"]");
    project.write("src/lib.rs", LIBRARY).write("host.c", HOST);
    output(&mut project.cargo("build")).ok();
    for copy in ["a.so", "b.so"] {
        std::fs::copy(Project::target().join(format!("debug/lib{name}.so")), project.0.join(copy)).unwrap();
    }
    output(Command::new("cc").args("host.c -o host -pthread -ldl".split(' ')).current_dir(&project.0)).ok();
    for (mode, period) in [("", ""), ("all", "1h")] {
        let mut host = Command::new(project.0.join("host"));
        host.args(["./a.so", "./b.so"])
            .current_dir(&project.0)
            .env("HEAPTALLY_SAMPLE", mode)
            .env("HEAPTALLY_LOG", period);
        assert_eq!(run(&mut host, Duration::from_secs(120)).ok().stdout, "200 200");
    }
}

#[test]
fn two_libraries_are_loaded_used_and_closed_many_times() {
    load_and_unload("plugin", "");
}

#[test]
#[ignore = "builds mimalloc again"]
fn so_are_two_over_mimalloc() {
    load_and_unload("plugin_mimalloc", "\"cdylib\", \"mimalloc\"");
}
