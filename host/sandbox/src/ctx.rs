//! The state behind the imports, in the shape that wasmtime's own host crates use.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use hubcap_bindings::{Connector, lifecycle};
use hubcap_client::{RetryPolicy, SendReport};
use hubcap_config::{Config, Limits, Policy, Unset};
use hubcap_net::{Resolver, SystemResolver};
use wasmtime::component::{HasData, Linker, ResourceTable};

use crate::deadline::HostTime;
use crate::hubs::Hubs;
use crate::resources::Resources;
use crate::staged::StagedSend;
use hubcap_error::Error;

/// What the running call may do.
#[derive(Clone, Debug, Default)]
pub(crate) struct Grants {
    pub connections: Vec<String>,
    pub may_send: bool,
    pub may_query: bool,
    pub may_commit: Option<RangeInclusive<i64>>,
}

/// What a call asked for. It takes effect only if the call succeeds.
#[derive(Default)]
pub(crate) struct Effects {
    pub sends: Vec<StagedSend>,
    pub commit: Option<i64>,
}

/// The state of one instance's Hubcap imports. Keep it in the `Store`'s data.
pub struct HubcapCtx {
    pub(crate) hubs: Arc<Hubs>,
    pub(crate) resources: Arc<Resources>,
    pub(crate) limits: Limits,
    pub(crate) grants: Grants,
    pub(crate) effects: Effects,
    pub(crate) host_time: HostTime,
    pub(crate) staged_bytes: usize,
    pub(crate) max_output_bytes: usize,
    pub(crate) logged_in_call: usize,
    pub(crate) logged_in_second: (Instant, usize),
    /// A guest logs its panic before it traps.
    pub(crate) last_error: Option<String>,
}

/// Builds a [`HubcapCtx`].
pub struct HubcapCtxBuilder {
    config: Config,
    policy: Policy,
    resolver: Arc<dyn Resolver>,
}

/// A view of a [`HubcapCtx`] and the store's resource table, which implements the imports.
pub struct Hubcap<'a> {
    pub(crate) ctx: &'a mut HubcapCtx,
    pub(crate) table: &'a mut ResourceTable,
}

struct HasHubcap;

impl HasData for HasHubcap {
    type Data<'a> = Hubcap<'a>;
}

/// Adds the `hubcap:connector` imports to `linker`.
///
/// The memory and time of the instance are then the embedder's to limit. See the `own_linker` example.
pub fn add_to_linker<T: Send + 'static>(
    linker: &mut Linker<T>,
    view: fn(&mut T) -> Hubcap<'_>,
) -> wasmtime::Result<()> {
    Connector::add_to_linker::<T, HasHubcap>(linker, view)
}

impl<'a> Hubcap<'a> {
    /// Joins the two.
    pub fn new(ctx: &'a mut HubcapCtx, table: &'a mut ResourceTable) -> Self {
        Self { ctx, table }
    }
}

impl HubcapCtxBuilder {
    /// Replaces the system's name resolution.
    pub fn resolver(self, resolver: Arc<dyn Resolver>) -> Self {
        Self { resolver, ..self }
    }

    /// Checks the configuration against the policy. Returns the context, and the part of the
    /// settings that the component's `configure` takes.
    pub fn build(self) -> Result<(HubcapCtx, lifecycle::Settings), Error> {
        let network = self.policy.network(self.resolver);
        let checked = crate::settings::check(&self.config, &self.policy, &network, Unset::Later);
        checked.findings.report(&self.config)?;
        let settings = checked.settings?;
        let connections = settings.connections.keys().cloned().collect();
        let hubs = Hubs::new(&settings, network, None);
        let mut ctx = HubcapCtx::new(Arc::new(hubs), checked.resources, self.policy.limits);
        ctx.grants =
            Grants { connections, may_send: true, may_query: true, may_commit: Some(i64::MIN..=i64::MAX) };
        Ok((ctx, checked.for_guest))
    }
}

impl HubcapCtx {
    /// Begins a context that gives a component the connections of `config`, as far as `policy` grants them.
    pub fn builder(config: Config, policy: Policy) -> HubcapCtxBuilder {
        HubcapCtxBuilder { config, policy, resolver: Arc::new(SystemResolver) }
    }

    /// Sends what the last call asked to send. Call it when that call has succeeded.
    pub async fn flush(&mut self) -> Result<Vec<SendReport>, Error> {
        let Effects { sends, commit } = self.take_effects();
        self.effects.commit = commit;
        let mut reports = Vec::new();
        for send in sends {
            let producer = self.hubs.get(&send.connection)?.client.producer(RetryPolicy::Limited);
            reports.push(producer.submit(send.encode(None)?).await);
        }
        Ok(reports)
    }

    /// The sequence number that the last `consume` asked to commit.
    pub fn take_commit(&mut self) -> Option<i64> {
        self.effects.commit.take()
    }

    /// Forgets what the last call asked for. Call it when that call has failed.
    pub fn discard(&mut self) {
        self.take_effects();
    }

    pub(crate) fn new(hubs: Arc<Hubs>, resources: Arc<Resources>, limits: Limits) -> Self {
        Self {
            hubs,
            resources,
            limits,
            grants: Grants::default(),
            effects: Effects::default(),
            host_time: HostTime::default(),
            staged_bytes: 0,
            max_output_bytes: (limits.output_mb as usize) << 20,
            logged_in_call: 0,
            logged_in_second: (Instant::now(), 0),
            last_error: None,
        }
    }

    pub(crate) fn take_effects(&mut self) -> Effects {
        (self.staged_bytes, self.logged_in_call, self.last_error) = (0, 0, None);
        std::mem::take(&mut self.effects)
    }
}
