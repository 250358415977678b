//! A component with a configuration, and its pool of ready instances.

use std::sync::Arc;

use hubcap_bindings::functions::{self, Diagnostic, Guest};
use hubcap_config::Unset;
use hubcap_settings::Settings;
use parking_lot::Mutex;
use wasmtime::Store;

use super::instance::{Instance, State};
use super::{Component, Effects, Grants, Sandbox, for_guest};
use crate::error::quoted;
use crate::{Config, Error, Fault, Problem, Problems};

/// WebAssembly memory never shrinks, so an instance that a large event has swollen is not kept.
const RETIRING_GROWTH_BYTES: usize = 32 << 20;

pub(crate) struct Version {
    pub component: Component,
    pub config: Config,
    pub settings: Arc<Settings>,
    pub functions: Vec<functions::FunctionInfo>,
    sandbox: Arc<Sandbox>,
    redacted: functions::Settings,
    retiring_bytes: usize,
    idle: Mutex<Vec<Instance>>,
}

impl Version {
    /// Checks `config` with the component and against the policy, and lists what either finds.
    pub async fn new(
        sandbox: &Arc<Sandbox>,
        component: Component,
        config: Config,
        unset: Unset,
    ) -> Result<Self, Error> {
        let facts = config.redacted(&sandbox.policy, unset);
        let redacted = for_guest(facts.clone());
        let (instance, configured) = configure(sandbox, &component, &redacted).await?;
        let settings = config.settings();
        let mut problems = configured.as_ref().err().map(|found| locate(&config, found)).unwrap_or_default();
        if let Ok(settings) = &settings {
            if problems.is_empty() {
                problems = config.unknowns(settings, &facts);
            }
            problems.extend(config.hazards(settings, &facts));
            problems.extend(config.refusals(settings, &sandbox.policy));
        }
        Problems::check(problems)?;
        Ok(Self {
            functions: configured
                .map_err(|_| Fault::contract("it refused the settings and gave no reason"))?,
            settings: Arc::new(settings?),
            component,
            config,
            sandbox: sandbox.clone(),
            redacted,
            retiring_bytes: instance.memory_bytes() + RETIRING_GROWTH_BYTES,
            idle: Mutex::new(vec![instance]),
        })
    }

    /// Makes as many instances ready as `other` has, so that taking over costs the data path nothing.
    pub async fn warm_like(&self, other: &Self) -> Result<(), Fault> {
        let limit = self.sandbox.policy.limits.instances as usize;
        let busy = limit.saturating_sub(self.sandbox.turns.available_permits());
        let wanted = other.idle.lock().len() + busy;
        for _ in 1..wanted.min(limit) {
            let instance = self.fresh().await?;
            self.idle.lock().push(instance);
        }
        Ok(())
    }

    pub async fn call<T>(
        &self,
        grants: Grants,
        export: impl AsyncFnOnce(&Guest, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<(T, Effects), Fault> {
        let _turn = self.sandbox.turns.acquire().await;
        let idle = self.idle.lock().pop();
        let mut instance = match idle {
            Some(instance) => instance,
            None => Box::pin(self.fresh()).await?,
        };
        let returned = instance.call(grants, export).await?;
        if instance.memory_bytes() <= self.retiring_bytes {
            self.idle.lock().push(instance);
        }
        Ok(returned)
    }

    async fn fresh(&self) -> Result<Instance, Fault> {
        match configure(&self.sandbox, &self.component, &self.redacted).await {
            Ok((instance, Ok(_))) => Ok(instance),
            Ok((_, Err(_))) => Err(Fault::contract("it refused settings that it had accepted")),
            Err(error) => Err(Fault::contract(format!("a new instance did not start: {error}"))),
        }
    }
}

type Configured = Result<Vec<functions::FunctionInfo>, Vec<Diagnostic>>;

async fn configure(
    sandbox: &Arc<Sandbox>,
    component: &Component,
    settings: &functions::Settings,
) -> Result<(Instance, Configured), Error> {
    let mut instance = Instance::new(sandbox, component.pre()).await?;
    let call =
        instance.call(Grants::default(), async |guest, store| guest.call_configure(store, settings).await);
    let (configured, _) = call.await?;
    Ok((instance, configured))
}

fn locate(config: &Config, diagnostics: &[Diagnostic]) -> Vec<Problem> {
    let path = |found: &Diagnostic| found.path.iter().map(|key| quoted(key)).collect();
    config.locate(diagnostics.iter().map(|found| (path(found), quoted(&found.message), quoted(&found.fix))))
}
