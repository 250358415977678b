//! One instance of a component, and the limits around each call of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use std::time::Duration;

use hubcap_bindings::amqp::HostConnection;
use hubcap_bindings::packed;
use hubcap_bindings::{consuming, lifecycle, queries, sending};
use hubcap_config::{Limits, Policy};
use hubcap_error::{Error, Fault};
use hubcap_net::{Network, Resolver};
use tokio::sync::Semaphore;
use wasmtime::component::{Linker, ResourceTable, ResourceTableError};
use wasmtime::{Engine, ResourceLimiter, Store, Trap, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::ctx::{Effects, Grants};
use crate::deadline;
use crate::engine::Linked;
use crate::engine::wrong_interface;
use crate::hubs::Hubs;
use crate::resources::Resources;
use crate::wasi_http::GrantedHttp;
use crate::{Hubcap, HubcapCtx, Runtime, add_to_linker};

pub(crate) const STACK_BYTES: usize = 1 << 20;
const TABLE_ELEMENT_BYTES: usize = 8;

/// What all instances of one tenant share, whatever their version.
pub struct Sandbox {
    /// What runs them.
    pub runtime: Runtime,
    /// What they may do.
    pub policy: Arc<Policy>,
    /// The way out for the configuration's connections and destinations.
    pub network: Network,
    pub(crate) instance_permits: Semaphore,
    /// One input at a time gets the full limits.
    pub(crate) large_call_permit: Semaphore,
    guest_nanos: AtomicU64,
    component_network: Network,
}

impl Sandbox {
    /// A sandbox with no instance yet.
    pub fn new(runtime: Runtime, policy: Arc<Policy>, resolver: Arc<dyn Resolver>) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            network: policy.network(resolver.clone()),
            instance_permits: Semaphore::new(policy.limits.instances.max(1) as usize),
            large_call_permit: Semaphore::new(1),
            guest_nanos: AtomicU64::new(0),
            component_network: policy.component_network(resolver),
            policy,
        })
    }

    /// The time spent in calls so far.
    pub fn guest_time(&self) -> Duration {
        Duration::from_nanos(self.guest_nanos.load(Ordering::Relaxed))
    }
}

/// What one call may use.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub(crate) time: Duration,
    /// Beyond the size of an instance that has just been configured.
    pub(crate) growth_bytes: usize,
    pub(crate) output_bytes: usize,
}

impl Allowance {
    pub(crate) fn full(limits: Limits) -> Self {
        let time = Duration::from_millis(limits.call_timeout_ms.into());
        Self { time, growth_bytes: usize::MAX, output_bytes: (limits.output_mb as usize) << 20 }
    }
}

pub(crate) struct State {
    hubcap: HubcapCtx,
    table: ResourceTable,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    http_hooks: GrantedHttp,
    limits: Limits,
    memory_bytes: usize,
    max_memory_bytes: usize,
}

impl State {
    pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<Self>> {
        let mut linker = Linker::new(engine);
        add_to_linker(&mut linker, Self::view)?;
        packed::replace_send(&mut linker, |state, to, data, events| state.view().send(to, data, events))?;
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        Ok(linker)
    }

    fn view(&mut self) -> Hubcap<'_> {
        Hubcap::new(&mut self.hubcap, &mut self.table)
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        if self.memory_bytes > self.max_memory_bytes {
            // A trap and not a refusal, which the guest would turn into a panic that names no limit.
            return Err(Fault::limit("memory", "memory_mb", self.limits.memory_mb).into());
        }
        Ok(true)
    }

    fn explain(&mut self, error: &wasmtime::Error) -> Fault {
        let cause = error.root_cause().to_string();
        if let Some(fault) = error.downcast_ref::<Fault>() {
            fault.clone()
        } else if error.downcast_ref() == Some(&Trap::StackOverflow) {
            Fault::Stack
        } else if matches!(error.downcast_ref(), Some(ResourceTableError::Full)) {
            Fault::limit("handle", "handles", self.limits.handles)
        } else if cause.contains("fuel allocated for hostcalls") {
            // Wasmtime keeps the type of this error private. Its text only chooses the words, since any fault ends the call.
            Fault::limit("output", "output_mb", self.limits.output_mb)
        } else {
            Fault::Trap(self.hubcap.last_error.take().unwrap_or(cause))
        }
    }
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(TABLE_ELEMENT_BYTES))
    }

    fn instances(&self) -> usize {
        256
    }

    fn memories(&self) -> usize {
        8
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.http_hooks }
    }
}

/// The interfaces that an instance exports.
pub(crate) struct Exports {
    pub lifecycle: lifecycle::Guest,
    pub sending: Option<sending::Guest>,
    pub consuming: Option<consuming::Guest>,
    pub queries: Option<queries::Guest>,
}

pub(crate) struct Instance {
    sandbox: Arc<Sandbox>,
    store: Store<State>,
    exports: Exports,
    /// Its memory once it was configured.
    pub base_bytes: usize,
}

impl Instance {
    pub async fn new(
        sandbox: &Arc<Sandbox>,
        hubs: Arc<Hubs>,
        resources: Arc<Resources>,
        linked: &Linked,
    ) -> Result<Self, Error> {
        let limits = sandbox.policy.limits;
        let mut table = ResourceTable::new();
        table.set_max_capacity(limits.handles as usize);
        let state = State {
            hubcap: HubcapCtx::new(hubs, resources, limits),
            table,
            wasi: WasiCtx::builder().allow_tcp(false).allow_udp(false).max_random_size(1 << 20).build(),
            http: WasiHttpCtx::new(),
            http_hooks: GrantedHttp::new(sandbox.policy.clone(), sandbox.component_network.clone()),
            limits,
            memory_bytes: 0,
            max_memory_bytes: 0,
        };
        let mut store = Store::new(&sandbox.runtime.0.engine, state);
        store.limiter(|state| state);
        store.epoch_deadline_callback(|store| {
            let host_time = store.data().hubcap.host_time.clone();
            let give_way = async move { host_time.count(tokio::task::yield_now()).await };
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(give_way)))
        });
        let start = async |store: &mut Store<State>| match linked.instantiate(store).await {
            Err(error) if !error.is::<Trap>() && !error.is::<Fault>() => Ok(Err(wrong_interface(error))),
            started => started.map(Ok),
        };
        let exports = guarded(sandbox, &mut store, Allowance::full(limits), start).await??;
        Ok(Self { sandbox: sandbox.clone(), store, exports, base_bytes: 0 })
    }

    pub fn memory_bytes(&self) -> usize {
        self.store.data().memory_bytes
    }

    /// After a fault, or if this is cancelled, the instance must not be used again.
    pub async fn call<T>(
        &mut self,
        grants: Grants,
        mut allowance: Allowance,
        export: impl AsyncFnOnce(&Exports, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<(T, Effects), Fault> {
        self.store.data_mut().hubcap.grants = grants;
        allowance.growth_bytes = allowance.growth_bytes.saturating_add(self.base_bytes);
        let value = guarded(&self.sandbox, &mut self.store, allowance, async |store| {
            export(&self.exports, store).await
        })
        .await?;
        Ok((value, self.store.data_mut().hubcap.take_effects()))
    }
}

async fn guarded<T>(
    sandbox: &Sandbox,
    store: &mut Store<State>,
    allowance: Allowance,
    work: impl AsyncFnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, Fault> {
    let (limits, state) = (sandbox.policy.limits, store.data_mut());
    let host_time = state.hubcap.host_time.clone();
    state.max_memory_bytes = allowance.growth_bytes.min((limits.memory_mb as usize) << 20);
    state.hubcap.max_output_bytes = allowance.output_bytes;
    store.set_hostcall_fuel(allowance.output_bytes);
    store.set_epoch_deadline(1);
    let (_running, started) = (sandbox.runtime.0.ticker.run(), Instant::now());
    let result = deadline::within(limits, allowance.time, started, host_time, work(store)).await;
    sandbox.guest_nanos.fetch_add(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
    result?.map_err(|error| store.data_mut().explain(&error))
}

/// The interface of a job, or the fault of a connector that lacks it.
pub(crate) fn job<'a, G>(export: &'a Option<G>, name: &str) -> Result<&'a G, Fault> {
    export.as_ref().ok_or_else(|| Fault::contract(format!("it does not export `{name}`")))
}
