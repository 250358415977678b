//! A configuration, checked and compiled.

use std::collections::HashMap;
use std::rc::Rc;

use hubcap_settings as settings;
use hubcap_settings::check::{self, Place, Report, did_you_mean};
use hubcap_settings::plan::SETTINGS_VERSION;
use indexmap::IndexMap;

use crate::consume::{Consumer, Routing, Templates, Transforms, Writer};
use crate::contract::{
    Batch, Calls, Configured, ConsumerGroup, Description, Diagnostic, Error, FunctionInfo, Host, Hub,
    Rejection, Services, Settings, Shaped, Source,
};
use crate::expression::Engine;
use crate::send::Sender;
use crate::services::Outside;

const FUNCTION_TYPES: [&str; 5] =
    ["send_event", "send_batch", "get_partitions", "list_consumer_groups", "consume"];

/// The functions and pipelines of one configuration. Its methods are the WIT's exports.
pub struct Connector {
    functions: IndexMap<String, Function>,
    /// Each pipeline's function and routing.
    pipelines: IndexMap<String, (String, Routing)>,
    to_caller: Routing,
}

struct Function {
    kind: &'static str,
    connection: String,
    work: Work,
}

enum Work {
    Send(Rc<Sender>),
    Consume(Box<Consumer>),
    Query,
}

impl Connector {
    /// Says which connector this is.
    pub fn describe() -> Description {
        Description {
            name: "hubcap".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            function_types: FUNCTION_TYPES.map(String::from).into(),
        }
    }

    /// Compiles the settings, or lists every problem in them.
    pub fn configure(
        settings: &Settings,
        services: impl Services + 'static,
    ) -> Result<Self, Vec<Diagnostic>> {
        let report = Report::default();
        if settings.version != SETTINGS_VERSION {
            let message = format!(
                "the settings are of version {}, and this connector reads {SETTINGS_VERSION}",
                settings.version
            );
            report.top().report(message, "Use the connector that came with this host.");
        }
        let connector = Self::compile(&report.top(), settings, Outside::new(services));
        let diagnostic = |check::Diagnostic { path, message, fix }| Diagnostic { path, message, fix };
        let problems: Vec<_> = report.finish().into_iter().map(diagnostic).collect();
        if problems.is_empty() { Ok(connector) } else { Err(problems) }
    }

    fn compile(top: &Place<'_>, settings: &Settings, outside: Rc<Outside>) -> Self {
        // What is not JSON counts as null, which the check reports.
        let tables = settings
            .functions
            .iter()
            .map(|given| (given.name.clone(), given.json.parse().unwrap_or_default()));
        let checked = check::functions(top, tables.collect());
        let mut engine = Engine::new(outside, settings);
        let transforms = Transforms::compile(top, &mut engine, &settings.transforms);
        let (mut writers, mut functions) = (HashMap::new(), IndexMap::new());
        for given in &settings.functions {
            let (name, connection) = (&given.name, &given.connection);
            let (Some(function), place) = (checked.get(name), top.at("functions").at(name)) else { continue };
            let work = match function {
                settings::Function::SendEvent(send) => {
                    Work::Send(Sender::event(&place, connection, send).into())
                }
                settings::Function::SendBatch(send) => {
                    Work::Send(Sender::batch(&place, connection, send).into())
                }
                settings::Function::Consume(consume) => {
                    Work::Consume(Consumer::compile(&place, &mut engine, given, consume, &transforms).into())
                }
                settings::Function::GetPartitions(_) | settings::Function::ListConsumerGroups(_) => {
                    Work::Query
                }
            };
            if let Work::Send(sender) = &work {
                writers.insert(name, Writer::Send(sender.clone()));
            }
            functions.insert(
                name.clone(),
                Function { kind: function.kind(), connection: connection.clone(), work },
            );
        }
        for given in &settings.templates {
            let templates = Templates::compile(&top.at("destinations").at(&given.destination), given);
            writers.insert(&given.destination, Writer::Render(templates.into()));
        }
        let pipelines = settings.pipelines.iter().map(|pipeline| {
            let place = top.at("pipelines").at(&pipeline.name);
            let routing = Routing::compile(&place, &mut engine, pipeline, &writers, &transforms);
            (pipeline.name.clone(), (pipeline.function.clone(), routing))
        });
        Self { functions, pipelines: pipelines.collect(), to_caller: Routing::to_caller() }
    }

    /// Each function's parameters, and the sources that read metadata.
    pub fn configured(&self) -> Configured {
        let describe = |(name, function): (&String, &Function)| FunctionInfo {
            name: name.clone(),
            parameters: match &function.work {
                Work::Send(sender) => sender.parameters.describe(),
                Work::Consume(_) | Work::Query => Vec::new(),
            },
        };
        let functions = self.functions.keys().cloned().map(Source::Function);
        let sources = functions.chain(self.pipelines.keys().cloned().map(Source::Pipeline));
        let reads_metadata = |source: &Source| {
            self.resolve(source).is_ok_and(|(consumer, routing)| consumer.reads_metadata(routing))
        };
        Configured {
            functions: self.functions.iter().map(describe).collect(),
            reads_metadata: sources.filter(reads_metadata).collect(),
        }
    }

    /// Renders the events of each call and hands them to the host. Returns the calls that were refused.
    pub fn send(&self, host: &mut impl Host, name: &str, calls: Calls) -> Result<Vec<Rejection>, Error> {
        match self.function(name)? {
            Function { work: Work::Send(sender), .. } => sender.call(host, calls),
            other => Err(other.is_not(name, "a send function")),
        }
    }

    /// The hub's partitions.
    pub fn get_partitions(&self, host: &mut impl Host, function: &str) -> Result<Hub, Error> {
        host.partitions(self.connection_of(function, "get_partitions")?)
    }

    /// The hub's consumer groups.
    pub fn list_consumer_groups(
        &self,
        host: &mut impl Host,
        function: &str,
    ) -> Result<Vec<ConsumerGroup>, Error> {
        host.consumer_groups(self.connection_of(function, "list_consumer_groups")?)
    }

    /// Decodes, shapes and routes consecutive events of one partition, and commits the last.
    pub fn consume(&self, host: &mut impl Host, source: &Source, batch: &Batch) -> Result<Shaped, Error> {
        let (consumer, routing) = self.resolve(source)?;
        consumer.run(host, routing, batch)
    }

    fn resolve(&self, source: &Source) -> Result<(&Consumer, &Routing), Error> {
        let (name, routing) = match source {
            Source::Function(name) => (name, &self.to_caller),
            Source::Pipeline(name) => {
                let found = self.pipelines.get(name).map(|(function, routing)| (function, routing));
                found.ok_or_else(|| unknown("pipeline", name, self.pipelines.keys()))?
            }
        };
        match self.function(name)? {
            Function { work: Work::Consume(consumer), .. } => Ok((consumer, routing)),
            other => Err(other.is_not(name, "consume")),
        }
    }

    fn connection_of(&self, name: &str, kind: &str) -> Result<&str, Error> {
        let function = self.function(name)?;
        if function.kind == kind { Ok(&function.connection) } else { Err(function.is_not(name, kind)) }
    }

    fn function(&self, name: &str) -> Result<&Function, Error> {
        self.functions.get(name).ok_or_else(|| unknown("function", name, self.functions.keys()))
    }
}

impl Function {
    fn is_not(&self, name: &str, wanted: &str) -> Error {
        Error::Invalid(format!("the type of the function `{name}` is {}, not {wanted}", self.kind))
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let hint = did_you_mean(name, known.map(String::as_str)).map(|hint| format!(". {hint}"));
    Error::Invalid(format!("there is no {what} `{name}`{}", hint.unwrap_or_default()))
}
