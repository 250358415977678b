//! The requests that only the console makes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use hubcap_host::{Calls, FunctionInfo, Source};
use hubcap_pipeline::dead_letters::{self, Listed, Selection};
use hubcap_pipeline::sources;
use serde::Deserialize;

use super::history::History;
use crate::control::Running;
use crate::failure::{Failure, Outcome};
use crate::{logging, preview};

const SHOWN_LETTERS: usize = 100;
const SHOWN_BODY_BYTES: usize = 2000;

pub fn routes(history: Arc<History>) -> Router<Arc<Running>> {
    Router::new()
        .route("/api/history", get(async move || Json(history.by_pipeline())))
        .route("/api/logs", get(async || Json(logging::recent())))
        .route("/api/dead-letters", get(letters))
        .route("/api/functions", get(functions))
        .route("/api/preview", post(render))
}

#[derive(Deserialize)]
struct OfPipeline {
    pipeline: String,
}

async fn letters(
    State(running): State<Arc<Running>>,
    Query(of): Query<OfPipeline>,
) -> Outcome<Json<Vec<Listed>>> {
    let mut letters = Vec::new();
    let keep = |mut letter: Listed| {
        for body in letter.body.iter_mut().chain(&mut letter.body_base64) {
            body.truncate(body.floor_char_boundary(SHOWN_BODY_BYTES));
        }
        letters.push(letter);
        letters.len() < SHOWN_LETTERS
    };
    let connector = running.runner.connector();
    let source = sources(connector, &[])?.into_iter().find(|source| source.id() == of.pipeline);
    dead_letters::list(
        connector,
        &source.unwrap_or(Source::Pipeline(of.pipeline)),
        &Selection::default(),
        keep,
    )
    .await?;
    Ok(Json(letters))
}

async fn functions(State(running): State<Arc<Running>>) -> Json<Vec<FunctionInfo>> {
    let mut functions = running.runner.connector().functions();
    functions.retain(|function| function.kind.starts_with("send_"));
    Json(functions)
}

#[derive(Deserialize)]
struct Preview {
    function: String,
    /// As text, like `--param`.
    parameters: BTreeMap<String, String>,
}

/// JSON lines, as `hubcap call --dry-run` prints them. Nothing is sent.
async fn render(State(running): State<Arc<Running>>, Json(request): Json<Preview>) -> Outcome<Vec<u8>> {
    let mut calls = Calls::parameters().with_text(request.parameters);
    calls.push("{}");
    let rendered = running.runner.connector().render(&request.function, &calls).await?;
    if let Some(rejection) = rendered.rejections.first() {
        return Err(Failure::usage(&rejection.reason));
    }
    let mut lines = Vec::new();
    rendered
        .events
        .iter()
        .flat_map(|events| events.iter())
        .for_each(|event| preview::write_event(&mut lines, &event));
    Ok(lines)
}
