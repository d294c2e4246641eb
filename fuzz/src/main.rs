//! Runs the target that `FUZZ_TARGET` names, after writing its seeds to `FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use heatsink::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET");
    TARGETS.into_iter().find(|target| target.name == name).expect("the name of a target")
});

fn sow() {
    let corpus = PathBuf::from(env::var_os("FUZZ_CORPUS").expect("FUZZ_CORPUS"));
    for (nth, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{nth}")), seed).expect("a folder for the corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});
