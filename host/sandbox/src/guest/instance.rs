//! One instance of a component, and the limits around each call of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use hubcap_bindings::functions::{Description, Guest};
use hubcap_bindings::{Connector, ConnectorPre};
use hubcap_net::{Network, Resolver};
use tokio::sync::Semaphore;
use wasmtime::component::{Linker, ResourceTable, ResourceTableError};
use wasmtime::{Engine, ResourceLimiter, Store, Trap, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::deadline;
use super::engine::wrong_interface;
use super::wasi_http::GrantedHttp;
use super::{Effects, Grants, Host, Hubcap, HubcapCtx, add_to_linker};
use crate::hubs::Hubs;
use crate::{Error, Fault, Limits, Policy};

pub(super) const STACK_BYTES: usize = 1 << 20;
const TABLE_ELEMENT_BYTES: usize = 8;

/// What all instances of one tenant share, whatever their version.
pub(crate) struct Sandbox {
    pub host: Host,
    pub policy: Arc<Policy>,
    pub hubs: Arc<Hubs>,
    pub guest_nanos: AtomicU64,
    pub(super) turns: Semaphore,
    component_network: Network,
}

impl Sandbox {
    pub fn new(host: Host, policy: Arc<Policy>, hubs: Hubs, resolver: Arc<dyn Resolver>) -> Arc<Self> {
        Arc::new(Self {
            host,
            hubs: Arc::new(hubs),
            guest_nanos: AtomicU64::new(0),
            turns: Semaphore::new(policy.limits.instances.max(1) as usize),
            component_network: policy.component_network(resolver),
            policy,
        })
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
}

impl State {
    pub(super) fn linker(engine: &Engine) -> wasmtime::Result<Linker<Self>> {
        let mut linker = Linker::new(engine);
        add_to_linker(&mut linker, |state: &mut Self| Hubcap::new(&mut state.hubcap, &mut state.table))?;
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        Ok(linker)
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        if self.memory_bytes > (self.limits.memory_mb as usize) << 20 {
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

pub(super) struct Instance {
    sandbox: Arc<Sandbox>,
    store: Store<State>,
    exports: Connector,
}

impl Instance {
    pub async fn new(sandbox: &Arc<Sandbox>, pre: &ConnectorPre<State>) -> Result<Self, Error> {
        let limits = sandbox.policy.limits;
        let mut table = ResourceTable::new();
        table.set_max_capacity(limits.handles as usize);
        let state = State {
            hubcap: HubcapCtx::new(sandbox.hubs.clone(), limits),
            table,
            wasi: WasiCtx::builder().allow_tcp(false).allow_udp(false).max_random_size(1 << 20).build(),
            http: WasiHttpCtx::new(),
            http_hooks: GrantedHttp::new(sandbox.policy.clone(), sandbox.component_network.clone()),
            limits,
            memory_bytes: 0,
        };
        let mut store = Store::new(&sandbox.host.0.engine, state);
        store.limiter(|state| state);
        store.set_hostcall_fuel((limits.output_mb as usize) << 20);
        store.epoch_deadline_callback(|store| {
            let host_time = store.data().hubcap.host_time.clone();
            let give_way = async move { host_time.count(tokio::task::yield_now()).await };
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(give_way)))
        });
        let start = async |store: &mut Store<State>| match pre.instantiate_async(store).await {
            Err(error) if !error.is::<Trap>() && !error.is::<Fault>() => Ok(Err(wrong_interface(error))),
            started => started.map(Ok),
        };
        let exports = guarded(sandbox, &mut store, Grants::default(), start).await??;
        Ok(Self { sandbox: sandbox.clone(), store, exports })
    }

    pub fn memory_bytes(&self) -> usize {
        self.store.data().memory_bytes
    }

    pub async fn describe(&mut self) -> Result<Description, Fault> {
        Ok(self.call(Grants::default(), async |guest, store| guest.call_describe(store).await).await?.0)
    }

    /// After a fault, or if this is cancelled, the instance must not be used again.
    pub async fn call<T>(
        &mut self,
        grants: Grants,
        export: impl AsyncFnOnce(&Guest, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<(T, Effects), Fault> {
        let guest = self.exports.hubcap_connector_functions();
        let value =
            guarded(&self.sandbox, &mut self.store, grants, async |store| export(guest, store).await).await?;
        Ok((value, self.store.data_mut().hubcap.take_effects()))
    }
}

async fn guarded<T>(
    sandbox: &Sandbox,
    store: &mut Store<State>,
    grants: Grants,
    work: impl AsyncFnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, Fault> {
    let host_time = store.data().hubcap.host_time.clone();
    store.data_mut().hubcap.begin_call(grants);
    store.set_epoch_deadline(1);
    let (_running, started) = (sandbox.host.0.ticker.run(), Instant::now());
    let result = deadline::within(sandbox.policy.limits, started, host_time, work(store)).await;
    sandbox.guest_nanos.fetch_add(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
    result?.map_err(|error| store.data_mut().explain(&error))
}
