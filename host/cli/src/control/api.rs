//! The requests that a running process answers.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hubcap_host::{Comparison, ComponentInfo, Versions};
use serde::{Deserialize, Serialize};

use super::{RunStatus, Running, tap};
use crate::failure::{Failure, Outcome};

type Shared = State<Arc<Running>>;

#[derive(Serialize, Deserialize)]
pub struct SwapRequest {
    pub component: PathBuf,
    pub dry_run: bool,
    pub force: bool,
    pub auto_rollback: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SwapReply {
    pub component: ComponentInfo,
    /// Of a dry run.
    pub comparison: Option<Comparison>,
}

/// What is safe to offer over a network too, behind a token.
pub fn routes() -> Router<Arc<Running>> {
    common_routes().route("/api/status", get(status))
}

/// For the process's owner alone. A swap reads a file of the caller's choice and runs it.
pub fn owner_routes() -> Router<Arc<Running>> {
    common_routes().route("/api/status", get(status_with_link)).route("/api/swap", post(swap))
}

fn common_routes() -> Router<Arc<Running>> {
    Router::new().route("/api/tap", get(tap::stream)).route("/api/rollback", post(rollback))
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status =
            if matches!(self, Self::Usage(_)) { StatusCode::BAD_REQUEST } else { StatusCode::CONFLICT };
        (status, self.to_string()).into_response()
    }
}

async fn status(State(running): Shared) -> Json<RunStatus> {
    Json(running.status())
}

async fn status_with_link(State(running): Shared) -> Json<RunStatus> {
    Json(RunStatus { console: running.console.get().cloned(), ..running.status() })
}

async fn swap(State(running): Shared, Json(request): Json<SwapRequest>) -> Outcome<Json<SwapReply>> {
    let connector = running.runner.connector();
    let component = crate::session::named_component(connector.host(), &request.component).await?;
    let _guard = running.changing.lock().await;
    let candidate = connector.prepare(Some(component.clone()), None).await?;
    let mut reply = SwapReply { component: component.info().clone(), comparison: None };
    if request.dry_run {
        reply.comparison = Some(connector.compare(&candidate).await);
        return Ok(Json(reply));
    }
    if request.force {
        connector.force(candidate)?;
    } else if request.auto_rollback {
        connector.activate_with_auto_rollback(candidate).await?;
    } else {
        connector.activate(candidate).await?;
    }
    running.save().await?;
    Ok(Json(reply))
}

/// In a task of its own, so that a caller who hangs up cannot leave the pipelines half changed.
async fn rollback(State(running): Shared) -> Outcome<Json<Versions>> {
    let change = tokio::spawn(async move {
        let _guard = running.changing.lock().await;
        running.runner.rollback().await?;
        running.save().await?;
        Ok(Json(running.runner.connector().versions()))
    });
    change.await.map_err(Failure::running)?
}
