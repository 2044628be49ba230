//! Errors as JSON, in the form that Kafka Connect and schema registries use.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use millstream_core::{Error, ErrorKind};
use serde_json::{Value, json};

/// What a route gives.
pub type Reply<T = Json<Value>> = Result<T, Refusal>;

/// A status, and a message for people.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid
            | ErrorKind::Unsupported
            | ErrorKind::Refused
            | ErrorKind::OutOfRange
            | ErrorKind::LimitExceeded => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthorized => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists => StatusCode::CONFLICT,
            ErrorKind::Unavailable | ErrorKind::TimedOut => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(code, format!("{error:#}"))
    }
}

impl From<millstream_client::Error> for Refusal {
    fn from(error: millstream_client::Error) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error_code": self.0.as_u16(), "message": self.1 }))).into_response()
    }
}

/// A JSON body, or else a [`Refusal`].
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: serde::de::DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        Json::from_request(request, state).await.map(|Json(body)| Self(body)).map_err(|rejection| {
            match rejection {
                // Its text would repeat the value, which may be a secret.
                JsonRejection::JsonDataError(_) => Refusal(
                    StatusCode::BAD_REQUEST,
                    "the body does not have the fields that this route takes".into(),
                ),
                other => Refusal(other.status(), other.body_text()),
            }
        })
    }
}
