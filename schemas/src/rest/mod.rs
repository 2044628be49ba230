//! The REST API of Confluent's schema registry, for the registry in a log.

mod rights;
mod schemas;
mod settings;
mod subjects;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use millstream_core::Error;
use millstream_http::Refusal;
use millstream_log::Log;
pub use rights::may_read;
use serde_json::{Value, json};

use self::rights::{Caller, OwnProcess};
use crate::fault::Fault;
use crate::registry::state::State;
use crate::registry::store::Store;
use crate::{Schema, SchemaFormat};

type Shared = axum::extract::State<Arc<Store>>;
type Reply<T = Json<Value>> = Result<T, Refused>;

/// To go behind a gate. `log` needs every right to the registry's topic and transactional id.
pub fn routes(log: &Log) -> Router {
    let level = get(settings::level).put(settings::set_level).delete(settings::unset_level);
    let mode = get(settings::mode).put(settings::set_mode).delete(settings::unset_mode);
    Router::new()
        .route("/contexts", get(async |_: Caller| Json(json!(["."]))))
        .route("/schemas", get(schemas::list))
        .route("/schemas/types", get(async |_: Caller| Json(json!(["AVRO", "JSON", "PROTOBUF"]))))
        .route("/schemas/ids/{id}", get(schemas::show))
        .route("/schemas/ids/{id}/schema", get(schemas::text))
        .route("/schemas/ids/{id}/subjects", get(schemas::subjects))
        .route("/schemas/ids/{id}/versions", get(schemas::versions))
        .route("/subjects", get(subjects::list))
        .route("/subjects/{subject}", post(subjects::find).delete(subjects::delete))
        .route("/subjects/{subject}/versions", get(subjects::versions).post(subjects::register))
        .route(
            "/subjects/{subject}/versions/{version}",
            get(subjects::show).delete(subjects::delete),
        )
        .route("/subjects/{subject}/versions/{version}/schema", get(subjects::text))
        .route("/subjects/{subject}/versions/{version}/referencedby", get(subjects::users))
        .route("/compatibility/subjects/{subject}/versions", post(subjects::check))
        .route("/compatibility/subjects/{subject}/versions/{version}", post(subjects::check))
        .route("/config", level.clone())
        .route("/config/{subject}", level)
        .route("/mode", mode.clone())
        .route("/mode/{subject}", mode)
        .with_state(Arc::new(Store::new(log.clone())))
}

/// The log itself then checks the caller's rights.
pub(crate) fn for_own_process(log: &Log) -> Router {
    routes(log).layer(Extension(OwnProcess))
}

struct Refused(Response);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.into_response())
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        match error.downcast_ref::<Fault>() {
            Some(fault) => {
                let status =
                    StatusCode::from_u16(fault.status()).expect("our codes begin with one");
                Self((status, Json(fault)).into_response())
            }
            None if error.is_outage() => {
                Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")).into()
            }
            None => Refusal::from(error).into(),
        }
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        self.0
    }
}

/// A request's query.
#[derive(Clone)]
struct Options(Vec<(String, String)>);

impl<S: Send + Sync> FromRequestParts<S> for Options {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(pairs)| Self(pairs))
            .map_err(|it| Refusal(it.status(), it.body_text()))
    }
}

impl Options {
    fn text(&self, name: &str) -> &str {
        self.0.iter().find(|it| it.0 == name).map_or("", |it| &it.1)
    }

    /// Python spells it `True`.
    fn has(&self, flag: &str) -> bool {
        self.text(flag).eq_ignore_ascii_case("true")
    }

    /// Whether a listing has something that is deleted, or is not.
    fn lists(&self, is_deleted: bool) -> bool {
        if self.has("deletedOnly") { is_deleted } else { !is_deleted || self.has("deleted") }
    }

    fn page<T: serde::Serialize>(&self, all: impl IntoIterator<Item = T>) -> Json<Value> {
        let (offset, limit) = (
            self.text("offset").parse().unwrap_or(0),
            self.text("limit").parse().unwrap_or(usize::MAX),
        );
        Json(json!(Vec::from_iter(all.into_iter().skip(offset).take(limit))))
    }

    /// In the form that the caller asks for.
    fn shown(&self, state: &State, schema: Schema) -> Result<Schema, Error> {
        if schema.format != SchemaFormat::Protobuf {
            return Ok(schema);
        }
        Ok(Schema {
            text: state.compile(&schema)?.text(self.text("format") == "serialized"),
            ..schema
        })
    }
}
