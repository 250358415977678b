//! Hashes the built-in component. Hashing it at each start would page in all of it, and the cache makes that needless.

use sha2::{Digest, Sha256};

fn main() -> std::io::Result<()> {
    let path = "assets/connector.wasm";
    println!("cargo::rerun-if-changed={path}");
    println!("cargo::rustc-env=EMBEDDED_DIGEST={:x}", Sha256::digest(std::fs::read(path)?));
    Ok(())
}
