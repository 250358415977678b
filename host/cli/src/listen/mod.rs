//! `run --listen`: health checks, metrics, and the console with its API.

mod console_api;
mod history;
mod metrics;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderName};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio_util::task::AbortOnDropHandle;

use self::history::History;
use crate::control::{self, Running};
use crate::failure::{Failure, Outcome};

const TOKEN_VARIABLE: &str = "HUBCAP_API_TOKEN";
const CONTENT_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("console/console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("/main.js", JAVASCRIPT, include_str!("console/main.js")),
    ("/page.js", JAVASCRIPT, include_str!("console/page.js")),
    ("/charts.js", JAVASCRIPT, include_str!("console/charts.js")),
    ("/capture.js", JAVASCRIPT, include_str!("console/capture.js")),
    ("/tester.js", JAVASCRIPT, include_str!("console/tester.js")),
];

pub struct Listener {
    socket: tokio::net::TcpListener,
    address: SocketAddr,
    token: String,
    is_token_chosen: bool,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Outcome<Self> {
        let bind = || {
            let socket = std::net::TcpListener::bind(address)?;
            socket.set_nonblocking(true)?;
            std::io::Result::Ok((socket.local_addr()?, tokio::net::TcpListener::from_std(socket)?))
        };
        let (address, socket) =
            bind().map_err(|error| Failure::Running(format!("cannot listen on {address}: {error}")))?;
        let chosen = std::env::var(TOKEN_VARIABLE)
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        let is_token_chosen = chosen.is_some();
        Ok(Self {
            socket,
            address,
            token: chosen.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string()),
            is_token_chosen,
        })
    }

    /// The token is in the fragment, which a browser sends to no server. One that the user chose is never printed.
    pub fn link(&self) -> String {
        match self.is_token_chosen {
            true => self.link_for_log(),
            false => format!("{}#token={}", self.page(), self.token),
        }
    }

    /// The link without its token.
    pub fn link_for_log(&self) -> String {
        match self.is_token_chosen {
            true => format!("{} (it asks for {TOKEN_VARIABLE})", self.page()),
            false => format!("{} (`hubcap status` gives the link with its token)", self.page()),
        }
    }

    fn page(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip([127, 0, 0, 1].into());
        }
        format!("http://{address}/")
    }

    /// Serves until the handle is dropped.
    pub fn serve(self, running: &Arc<Running>) -> AbortOnDropHandle<()> {
        running.console.get_or_init(|| self.link());
        let history = Arc::<History>::default();
        let open = Router::new()
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics::render));
        let router = FILES
            .into_iter()
            .fold(open, |router, (path, kind, content)| {
                router.route(path, get(([(header::CONTENT_TYPE, kind)], content)))
            })
            .merge(control::routes())
            .merge(console_api::routes(history.clone()))
            .layer(middleware::from_fn_with_state(Arc::new(self.token), guard))
            .with_state(running.clone());
        let running = running.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = tokio::join!(axum::serve(self.socket, router), history.record(&running));
        }))
    }
}

async fn guard(State(token): State<Arc<String>>, request: Request, next: Next) -> Response {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_token = |given: &str| {
        aws_lc_rs::constant_time::verify_slices_are_equal(given.as_bytes(), token.as_bytes()).is_ok()
    };
    let is_authorized =
        credentials.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && is_token(given));
    if request.uri().path().starts_with("/api") && !is_authorized {
        return (
            StatusCode::UNAUTHORIZED,
            [(header::WWW_AUTHENTICATE, "Bearer")],
            "a bearer token is needed\n",
        )
            .into_response();
    }
    let protections: [(HeaderName, &str); 3] = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (protections, next.run(request).await).into_response()
}

/// It needs no token, so it names what is wrong and leaves out the errors' text.
async fn health(State(running): State<Arc<Running>>) -> (StatusCode, String) {
    let mut faults = String::new();
    for pipeline in running.runner.status().iter().filter(|pipeline| !pipeline.healthy) {
        faults += &format!("pipeline {} is not healthy\n", pipeline.id);

        for problem in &pipeline.problems {
            faults += &format!("  {}\n", problem.summary());
        }
    }
    if faults.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, faults)
    }
}

async fn readiness(State(running): State<Arc<Running>>) -> (StatusCode, &'static str) {
    if running.status().ready {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
