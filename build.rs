//! Links the binary at a fixed address on Linux.
//!
//! Otherwise the loader rewrites 700 KiB of pointers at every start, which costs about 150 page faults.
//! The libraries, the heap and the stack are still placed at random.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |name: &str| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    let is_static = target("FEATURE").contains("crt-static");
    if target("OS") == "linux" && target("ENV") == "gnu" && !is_static {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
