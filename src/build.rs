//! Links the release binary statically where that works, because loading it is most of the cost of storing one event.
//!
//! `-C target-feature=+crt-static` would be plainer, but it cannot be set from a package, and it breaks procedural
//! macros unless a target is named. `SPOOL_DYNAMIC=1` turns this off.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// From 2.34, glibc has the hosts file and DNS built in, rather than in libraries that it loads.
const PROBE: &str = "#include <math.h>\n#if !__GLIBC_PREREQ(2, 34)\n#error\n#endif\nint main(int n, char **_) { return log(n); }\n";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=src/build.rs");
    println!("cargo::rerun-if-env-changed=SPOOL_DYNAMIC");
    println!("cargo::rustc-check-cfg=cfg(static_glibc)");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let is_native_glibc: bool =
        variable("TARGET") == variable("HOST") && variable("TARGET").ends_with("-linux-gnu");
    // Kafka's client uses the system's OpenSSL.
    let is_declined: bool = ["SPOOL_DYNAMIC", "CARGO_FEATURE_KAFKA"]
        .iter()
        .any(|name| !variable(name).is_empty());
    if variable("PROFILE") != "release"
        || !is_native_glibc
        || is_declined
        || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
    {
        return Ok(());
    }
    let out: PathBuf = variable("OUT_DIR").into();
    fs::write(out.join("probe.c"), PROBE)?;
    if !Command::new("cc")
        .args(["-static", "probe.c", "-lm"])
        .current_dir(&out)
        .output()
        .is_ok_and(|ran| ran.status.success())
    {
        return Ok(());
    }
    // rustc asks for the shared libraries by name. These scripts are found first, and stand for the archives.
    for name in ["gcc_s", "c", "m", "util", "rt", "pthread", "dl"] {
        fs::write(
            out.join(format!("lib{name}.so")),
            "GROUP(libm.a libc.a libgcc_eh.a libgcc.a)\n",
        )?;
    }
    for argument in [&format!("-L{}", out.display()), "-static", "-no-pie"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rustc-cfg=static_glibc");
    Ok(())
}
