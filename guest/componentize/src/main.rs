//! Wraps a core module that wit-bindgen annotated as a component: `componentize MODULE COMPONENT`.

use anyhow::{Context, bail};

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [module, component] = arguments.as_slice() else { bail!("usage: componentize MODULE COMPONENT") };
    let bytes = std::fs::read(module).with_context(|| format!("reading {module}"))?;
    let wrapped = wit_component::ComponentEncoder::default().validate(true).module(&bytes)?.encode()?;
    std::fs::write(component, wrapped).with_context(|| format!("writing {component}"))
}
