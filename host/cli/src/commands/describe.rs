//! The commands that only look: `partitions`, `consumer-groups`, `validate` and `inspect`.

use hubcap_host::Host;
use hubcap_host::settings::{Function, Query};
use serde_json::Value;

use crate::args::{Global, Inspect, Listing, Validate};
use crate::failure::Outcome;
use crate::output::printable;
use crate::session::OWN_FUNCTION;
use crate::{logging, output};

pub async fn partitions(global: &Global, listing: &Listing) -> Outcome {
    let columns = [
        ("PARTITION", "id"),
        ("EMPTY", "isEmpty"),
        ("FIRST", "beginningSequenceNumber"),
        ("LAST", "lastEnqueuedSequenceNumber"),
        ("LAST OFFSET", "lastEnqueuedOffset"),
        ("LAST ENQUEUED", "lastEnqueuedOn"),
    ];
    query(global, listing, Function::GetPartitions, "partitions", &columns).await
}

pub async fn consumer_groups(global: &Global, listing: &Listing) -> Outcome {
    let columns =
        [("GROUP", "name"), ("CREATED", "createdAt"), ("UPDATED", "updatedAt"), ("METADATA", "userMetadata")];
    query(global, listing, Function::ListConsumerGroups, "consumerGroups", &columns).await
}

async fn query(
    global: &Global,
    listing: &Listing,
    function: fn(Query) -> Function,
    rows: &str,
    columns: &[(&str, &str)],
) -> Outcome {
    let connector = global.load_with(|common| function(Query { common })).await?;
    let result = connector.call(OWN_FUNCTION, Value::Null).await;
    connector.close().await;
    let result = result?;
    if listing.json {
        return Ok(output::json(&result)?);
    }
    Ok(output::table(columns, result.get(rows).and_then(Value::as_array).into_iter().flatten())?)
}

pub async fn validate(global: &Global, args: &Validate) -> Outcome {
    let (config, host) = (global.read_config()?, Host::new()?);
    let config = if args.no_secrets { config.offline(Default::default()) } else { config };
    let builder = global.builder(&host, config.clone(), global.base_component(&host).await?)?;
    let settings = if args.no_secrets { builder } else { builder.require_secrets() }.load().await?.settings();
    config.check_usable(&settings, !args.no_secrets)?;
    logging::say(format_args!(
        "The configuration is valid. Connections: {}, functions: {}, destinations: {}, pipelines: {}.",
        settings.connections.len(),
        settings.functions.len(),
        settings.destinations.len(),
        settings.pipelines.len()
    ));
    Ok(())
}

pub async fn inspect(global: Global, args: Inspect) -> Outcome {
    let global = Global { component: args.component.or(global.component), ..global };
    let component = global.base_component(&Host::new()?).await?;
    let info = component.info();
    if args.listing.json {
        return Ok(output::json(info)?);
    }
    Ok(output::line(format_args!(
        "name       {}\nversion    {}\nsha256     {}\nsize       {} bytes\nfunctions  {}\nimports    {}",
        printable(&info.name),
        printable(&info.version),
        info.digest,
        info.size,
        printable(&info.functions.join(", ")),
        info.imports.join("\n           ")
    ))?)
}
