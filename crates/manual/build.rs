//! Makes each page the documentation of a module, so that rustdoc runs its Rust blocks.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![root.join("README.md")];
    for entry in root.join("docs").read_dir()? {
        pages.push(entry?.path());
    }
    let mut modules = String::new();
    for page in pages {
        let name = page.file_name().unwrap_or_default().to_string_lossy();
        if let Some(name) = name.strip_suffix(".md") {
            let name = name.to_lowercase().replace('-', "_");
            modules += &format!("#[doc = include_str!({page:?})]\nmod {name} {{}}\n");
        }
    }
    let out = env::var_os("OUT_DIR").expect("cargo names it");
    fs::write(Path::new(&out).join("pages.rs"), modules)
}
