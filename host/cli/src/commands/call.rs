//! `hubcap call`

use std::io::Write;

use hubcap_config::rows::Layout;
use hubcap_host::settings::Function;
use hubcap_host::{Calls, Connector};
use serde_json::Value;

use super::send;
use super::send_report::Report;
use crate::args::{Call, Global};
use crate::failure::{Failure, Outcome};
use crate::input::{self, Pieces};
use crate::lines::Piece;
use crate::{logging, output, preview};

pub async fn run(global: &Global, args: Call) -> Outcome {
    send::refuse_repeats("--param", &args.param)?;
    let config = global.read_config()?;
    let config = if args.dry_run { config.offline(Default::default()) } else { config.without_delivery() };
    let (connector, name) = (global.load_config(config).await?, args.function.as_str());
    let settings = connector.settings();
    let function = settings.functions.get(name);
    let own = function.and_then(|function| function.common().connection.as_ref());
    if let Some((own, asked)) = own.zip(global.connection.as_ref()).filter(|(own, asked)| own != asked) {
        return Err(Failure::Usage(format!(
            "function '{name}' uses connection '{own}', but --connection is '{asked}'"
        )));
    }
    let is_batch = match function {
        Some(Function::Consume(_)) => {
            return Err(Failure::Usage(format!(
                "function '{name}' consumes; run it in a pipeline with `hubcap run`"
            )));
        }
        Some(function) if function.sends() => matches!(function, Function::SendBatch(_)),
        Some(_)
            if args.dry_run || args.input.is_some() || args.params.is_some() || !args.param.is_empty() =>
        {
            return Err(Failure::Usage(format!("function '{name}' takes no parameters and has no dry run")));
        }
        _ => return Ok(output::json(&connector.call(name, Value::Null).await?)?),
    };
    let (form, pieces) = match &args.input {
        Some(path) => {
            let described = connector.functions().into_iter().filter(|function| function.name == name);
            let columns = described.flat_map(|function| function.parameters).map(|parameter| parameter.name);
            let (layout, pieces) = input::read_rows(path, columns.collect())?;
            (if layout == Layout::Csv { Calls::text_records() } else { Calls::records() }, pieces)
        }
        None => (Calls::parameters(), input::just(Piece::of_one(args.params.as_deref().unwrap_or("{}")))),
    };
    let (form, has_lines) = (form.with_text(args.param), args.input.is_some());
    if args.dry_run {
        return dry_run(&connector, name, &form, pieces, has_lines).await;
    }
    send::stream(&connector, name, &form, pieces, Report::new(has_lines, is_batch, false).of_json()).await
}

async fn dry_run(
    connector: &Connector,
    function: &str,
    form: &Calls,
    mut pieces: Pieces,
    has_lines: bool,
) -> Outcome {
    let (mut bad_lines, mut hint) = (0, None);
    while let Some(piece) = pieces.next().await.map_err(|error| input::unreadable(&error))? {
        hint.get_or_insert_with(|| input::hint(&piece));
        let Piece { data, lines, numbers, unusable } = piece;
        let rendered = connector.render(function, &form.clone().with_ranges(data, lines)).await?;
        let mut text = Vec::new();
        rendered
            .events
            .iter()
            .flat_map(|events| events.iter())
            .for_each(|event| preview::write_event(&mut text, &event));
        std::io::stdout().write_all(&text)?;
        let rejected =
            rendered.rejections.iter().filter_map(|bad| Some((*numbers.get(bad.index)?, &*bad.reason)));
        for (line, reason) in
            unusable.as_ref().map(|(line, problem)| (*line, problem.as_str())).into_iter().chain(rejected)
        {
            if !has_lines {
                return Err(Failure::usage(reason));
            }
            logging::say(format_args!("line {line}: {}", output::printable(reason)));
            bad_lines += 1;
        }
    }
    if bad_lines == 0 {
        Ok(())
    } else {
        Err(Failure::Usage(format!("{bad_lines} of the lines would not be sent{}", hint.unwrap_or_default())))
    }
}
