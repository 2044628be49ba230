//! Serves the page and its WebSocket.

use axum::Router;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{Query, WebSocketUpgrade};
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, get};
use futures::StreamExt;
use millstream::prelude::*;
use serde_json::Value;

use crate::replay::{self, Request};

/// The page sends nothing but a goodbye.
const MAX_INCOMING_BYTES: usize = 1024;

pub(crate) fn routes(numbers: Topic<(), u32>, stop: KillSwitch) -> Router {
    let records = async move |headers, Query::<Request>(request), upgrade: WebSocketUpgrade| {
        if !is_from_our_page(&headers) {
            return Err((StatusCode::FORBIDDEN, "only this server's own page may connect"));
        }
        let messages = replay::messages(&numbers, &request).await.shared_kill_switch(&stop);
        let upgrade = upgrade.max_message_size(MAX_INCOMING_BYTES);
        Ok(upgrade.max_frame_size(MAX_INCOMING_BYTES).on_upgrade(|socket| send(messages, socket)))
    };
    Router::new()
        .route("/", file("text/html", include_str!("page/index.html")))
        .route("/page.css", file("text/css", include_str!("page/page.css")))
        .route("/page.js", file("text/javascript", include_str!("page/page.js")))
        .route("/records", get(records))
}

/// Runs until either side ends it. A slow page slows its own reading, and nothing else.
async fn send(messages: Source<Value>, socket: WebSocket) {
    let (outgoing, incoming) = socket.split();
    let texts = messages.map(|message| Message::text(message.to_string()));
    tokio::select! {
        _ = texts.run_with(Sink::from_sink(outgoing)) => {}
        _ = incoming.count() => {}
    }
}

/// Browsers let any site open a WebSocket to this machine, but they say which site it is. The host
/// is checked too, since a site can point its own name at 127.0.0.1.
fn is_from_our_page(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    matches!(host.split(':').next(), Some("127.0.0.1" | "localhost"))
        && headers.get(ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}

fn file(kind: &'static str, text: &'static str) -> MethodRouter {
    let policy = "default-src 'self'; img-src data:";
    get(([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, policy)], text))
}
