//! A configuration, checked and compiled.

use std::collections::BTreeMap;
use std::rc::Rc;

use hubcap_settings as settings;

use crate::check::{self, Place, Report, did_you_mean};
use crate::consume::{Consumer, Routing, Writer};
use crate::contract::{
    Calls, Description, Diagnostic, Error, FunctionInfo, Host, Rejection, Settings, Shaped, Source,
};
use crate::expression::Engine;
use crate::query;
use crate::send::Sender;

const FUNCTION_TYPES: [&str; 5] =
    ["send_event", "send_batch", "get_partitions", "list_consumer_groups", "consume"];

/// The functions and pipelines of one configuration. Its methods are the WIT's exports.
pub struct Connector {
    functions: Vec<Function>,
    /// Each pipeline's source and routing.
    pipelines: BTreeMap<String, (String, Routing)>,
}

struct Function {
    name: String,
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
    pub fn configure(settings: &Settings) -> Result<Self, Vec<Diagnostic>> {
        let report = Report::default();
        let connector = Self::compile(&report.top(), &check::settings(&report.top(), settings));
        report.finish().map(|()| connector)
    }

    fn compile(top: &Place<'_>, settings: &settings::Settings) -> Self {
        let mut engine = Engine::default();
        let mut writers = BTreeMap::new();
        let mut functions = Vec::new();
        for (name, function) in &settings.functions {
            let place = top.at("functions").at(name);
            let connection =
                settings.connection(function.common().connection.as_deref()).map_or("", |(label, _)| label);
            let work = match function {
                settings::Function::SendEvent(send) => {
                    Work::Send(Sender::event(&place, connection, send).into())
                }
                settings::Function::SendBatch(send) => {
                    Work::Send(Sender::batch(&place, connection, send).into())
                }
                settings::Function::Consume(consume) => {
                    Work::Consume(Consumer::compile(&place, &mut engine, name, consume).into())
                }
                settings::Function::GetPartitions(_) | settings::Function::ListConsumerGroups(_) => {
                    Work::Query
                }
            };
            if let Work::Send(sender) = &work {
                writers.insert(name.as_str(), Writer::Send(sender.clone()));
            }
            functions.push(Function {
                name: name.clone(),
                kind: function.kind(),
                connection: connection.into(),
                work,
            });
        }
        for (name, destination) in &settings.destinations {
            writers.insert(name, Writer::compile(&top.at("destinations").at(name), destination));
        }
        let pipelines = settings.pipelines.iter().map(|(name, pipeline)| {
            let place = top.at("pipelines").at(name);
            let routing =
                Routing::compile(&place, &mut engine, pipeline, |target| writers.get(target).cloned());
            (name.clone(), (pipeline.source.clone(), routing))
        });
        Self { functions, pipelines: pipelines.collect() }
    }

    /// Each function, with the parameters that its templates use.
    pub fn functions(&self) -> Vec<FunctionInfo> {
        let describe = |function: &Function| FunctionInfo {
            name: function.name.clone(),
            parameters: match &function.work {
                Work::Send(sender) => sender.parameters.describe(),
                Work::Consume(_) | Work::Query => Vec::new(),
            },
        };
        self.functions.iter().map(describe).collect()
    }

    /// Renders one event per call and hands them to the host. Returns the calls that were refused.
    pub fn send_event(
        &self,
        host: &mut impl Host,
        function: &str,
        calls: Calls,
    ) -> Result<Vec<Rejection>, Error> {
        self.send(host, self.function(function, "send_event")?, calls)
    }

    /// Renders an array of events per call and hands them to the host. Returns the calls that were refused.
    pub fn send_batch(
        &self,
        host: &mut impl Host,
        function: &str,
        calls: Calls,
    ) -> Result<Vec<Rejection>, Error> {
        self.send(host, self.function(function, "send_batch")?, calls)
    }

    fn send(&self, host: &mut impl Host, function: &Function, calls: Calls) -> Result<Vec<Rejection>, Error> {
        let Work::Send(sender) = &function.work else { return Err(function.is_not("a send function")) };
        sender.call(host, calls)
    }

    /// The hub's partitions, as JSON.
    pub fn get_partitions(&self, host: &mut impl Host, function: &str) -> Result<String, Error> {
        Ok(query::partitions(&host.partitions(&self.function(function, "get_partitions")?.connection)?))
    }

    /// The hub's consumer groups, as JSON.
    pub fn list_consumer_groups(&self, host: &mut impl Host, function: &str) -> Result<String, Error> {
        Ok(query::consumer_groups(
            &host.consumer_groups(&self.function(function, "list_consumer_groups")?.connection)?,
        ))
    }

    /// Decodes, shapes and routes consecutive events of one partition, and commits the last.
    pub fn consume(
        &self,
        host: &mut impl Host,
        source: &Source,
        partition_id: &str,
        data: &[u8],
        table: &[u32],
    ) -> Result<Shaped, Error> {
        let consumer = |name: &str| {
            let function = self.function(name, "consume")?;
            match &function.work {
                Work::Consume(consumer) => Ok(&**consumer),
                _ => Err(function.is_not("consume")),
            }
        };
        let (consumer, routing) = match source {
            Source::Function((name, format)) => {
                consumer(name).map(|found| (found, found.routing_to_caller(*format)))?
            }
            Source::Pipeline(name) => {
                let found = self.pipelines.get(name);
                let (function, routing) =
                    found.ok_or_else(|| unknown("pipeline", name, self.pipelines.keys()))?;
                (consumer(function)?, routing)
            }
        };
        consumer.run(host, routing, partition_id, data, table)
    }

    fn function(&self, name: &str, kind: &str) -> Result<&Function, Error> {
        match self.functions.iter().find(|function| function.name == name) {
            Some(function) if function.kind == kind => Ok(function),
            Some(function) => Err(function.is_not(kind)),
            None => Err(unknown("function", name, self.functions.iter().map(|function| &function.name))),
        }
    }
}

impl Function {
    fn is_not(&self, wanted: &str) -> Error {
        Error::Invalid(format!("the type of the function `{}` is {}, not {wanted}", self.name, self.kind))
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let hint = did_you_mean(name, known.map(String::as_str)).map(|hint| format!(". {hint}"));
    Error::Invalid(format!("there is no {what} `{name}`{}", hint.unwrap_or_default()))
}
