//! The components that the tests load, each built once.

use std::process::Command;
use std::sync::LazyLock;

use hubcap_host::Host;
use hubcap_testkit::peers::repository;

/// The misbehaving connector in `tests/guests/chaos`.
pub static CHAOS: LazyLock<String> = LazyLock::new(|| build("tests/guests/build", "target/guest/chaos.wasm"));

/// The example in Python.
pub static ENRICHER: LazyLock<String> =
    LazyLock::new(|| build("examples/python-connector/build", "target/python-connector/enricher.wasm"));

fn build(script: &str, product: &str) -> String {
    let output = Command::new(repository().join(script)).output().unwrap();
    assert!(output.status.success(), "{script} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    repository().join(product).to_str().unwrap().to_owned()
}

/// The built-in connector with an empty custom section, and so another digest.
pub fn second_build() -> Vec<u8> {
    [Host::EMBEDDED_CONNECTOR, b"\0\x03\x02v2"].concat()
}

/// Files that are no connector, each with what the refusal must say.
pub fn unusable() -> Vec<(Vec<u8>, &'static str)> {
    let whole = Host::EMBEDDED_CONNECTOR;
    let wrong_types = r#"(component
        (core module $m (func (export "f")))
        (core instance $i (instantiate $m))
        (func $f (canon lift (core func $i "f")))
        (instance $functions (export "describe" (func $f)))
        (export "hubcap:connector/functions@0.1.0" (instance $functions)))"#;
    let unknown_import = r#"(component (import "other:thing/shell" (instance (export "run" (func)))))"#;
    vec![
        (whole[..whole.len() / 2].to_vec(), "damaged or cut short"),
        (Vec::new(), "not a WebAssembly component"),
        (wat::parse_str("(module)").unwrap(), "a core module and not a component"),
        (wat::parse_str("(component)").unwrap(), "does not have the interface hubcap:connector"),
        (wat::parse_str(wrong_types).unwrap(), "does not have the interface hubcap:connector"),
        (wat::parse_str(unknown_import).unwrap(), "other:thing/shell"),
    ]
}
